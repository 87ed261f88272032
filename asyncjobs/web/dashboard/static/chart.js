// A line chart over time. Its legend gives a summary, or the values under the pointer.

import { h } from "./dom.js";
import { duration } from "./format.js";
import { redraw } from "./live.js";

const SIZE = 1000;

// From 0 at the left to 1 at the right, and the same for every chart.
let pointer = null;

/**
 * Each of `series` is a class for its colour, a label, and a function that takes its value from a
 * sample, which may have none. `value` and `tick` put a number into words, and `round` gives the
 * top of the scale.
 *
 * `samples` each have an `at`, in seconds, and cover `span` seconds. `summary` is a sample for the
 * legend, `caption` says what it is of, and `name` puts an `at` into words. With `isOpen`, the last
 * sample is still being counted.
 */
export function chart(
  { title, series, value, tick = value, round = roundUp },
  { samples, span, summary, caption, name, isOpen },
) {
  const x = (sample) => SIZE * (1 - (samples.at(-1).at - sample.at) / span);
  const top = round(
    Math.max(0, ...series.flatMap(([, , pick]) => samples.map((each) => pick(each) ?? 0))),
  );
  const distance = (sample) => Math.abs(x(sample) - pointer * SIZE);
  const pointed = pointer !== null && samples.toSorted((a, b) => distance(a) - distance(b))[0];
  const shown = pointed || summary;

  function lines([tone, , pick]) {
    const isFirst = tone === series[0][0];
    const point = (each) => (pick(each) == null ? null : [x(each), SIZE * (1 - pick(each) / top)]);
    const points = samples.map(point);
    const closed = runs(isOpen ? points.slice(0, -1) : points);
    const lone = runs(points).filter((run) => run.length === 1);
    const area = (run) => `${line(run)}V${SIZE}H${run[0][0]}z`;
    return [
      isFirst && h(`path.area.${tone}`, { d: runs(points).map(area).join("") }),
      h(`path.line.${tone}`, { d: closed.map(line).join("") }),
      h(`path.dot.${tone}`, { d: lone.map(dot).join("") }),
      isOpen && h(`path.line.open.${tone}`, { d: runs(points.slice(-2)).map(line).join("") }),
    ];
  }

  function legend([tone, label, pick]) {
    const figure = shown && pick(shown);
    return h(`div.${tone}`, h("dt", label), h("dd", figure == null ? "–" : value(figure)));
  }

  const canvas = {
    viewBox: `0 0 ${SIZE} ${SIZE}`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": `${title} over the last ${duration(span)}`,
    onpointermove: follow,
    onpointerdown: follow,
    onpointerleave: () => pointAt(null),
  };
  const levels = [top, top / 2, 0].map((level) => h("span", level ? tick(level) : "0"));
  const end = samples.at(-1)?.at;
  const times = end ? [name(end - span), name(end - span / 2), "now"] : [];
  return h(
    "section.chart.card",
    { "aria-label": title },
    h("header", h("h2", title), h("span.muted", pointed ? name(pointed.at) : caption)),
    h("dl.legend", series.map(legend)),
    h(
      "div.plot",
      h("div.scale", levels),
      h(
        "svg",
        canvas,
        h("path.grid", { d: [0, SIZE / 2, SIZE].map((y) => `M0,${y}H${SIZE}`).join("") }),
        series.toReversed().map(lines),
        pointed && h("path.cursor", { d: `M${x(pointed)},0V${SIZE}` }),
      ),
      h(
        "div.times",
        times.map((time) => h("span", time)),
      ),
    ),
  );
}

/** The stretches of points between gaps. */
function runs(points) {
  const found = [[]];
  for (const point of points) point ? found.at(-1).push(point) : found.push([]);
  return found.filter((run) => run.length);
}

const line = (run) => `M${run.join("L")}`;

const dot = ([point]) => `M${point}h0`;

function follow({ clientX, currentTarget }) {
  const { left, width } = currentTarget.getBoundingClientRect();
  pointAt((clientX - left) / width);
}

function pointAt(place) {
  pointer = place;
  redraw();
}

/** The top of a scale whose half is a round number too. */
function roundUp(highest) {
  const power = 10 ** Math.floor(Math.log10(Math.max(highest, 1)));
  const tops = [1, 2, 3, 4, 6, 8, 10].map((step) => step * power);
  return tops.find((top) => top >= highest && top % 2 === 0);
}

export function roundUpTime(seconds) {
  const unit =
    [86400, 3600, 60, 1].find((size) => seconds > size * 2) ?? (seconds >= 1 ? 1 : 0.001);
  return roundUp(seconds / unit) * unit;
}
