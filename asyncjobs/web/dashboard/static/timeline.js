// A workflow's steps, children and waits, in the order in which they began.

import { h } from "./dom.js";
import { duration, number, secondsBetween } from "./format.js";
import { badge, card, note, pager, stateCounts, time } from "./parts.js";
import { jobLink, jobsLink } from "./routes.js";

const KINDS = {
  step: "step",
  once: "once",
  run: "child",
  run_all: "children",
  sleep: "sleep",
  wait_for: "signal",
};
const TONES = { waiting: "delayed", "timed-out": "delayed" };
// Out of 1,000, so that the shortest step still leaves a mark.
const NARROWEST = 4;

export function timeline(job, { steps, total, offset, limit }, now) {
  const end = job.finished_at ?? now;
  const begin = steps[0]?.started_at;
  const ends = steps.map((step) => secondsBetween(begin, step.finished_at ?? end));
  const span = Math.max(0.001, ...ends);
  const place = (seconds) => (1000 * seconds) / span;

  function row(step, index) {
    const start = secondsBetween(begin, step.started_at);
    const left = Math.min(place(start), 1000 - NARROWEST);
    const right = Math.max(place(ends[index]), left + NARROWEST);
    // A job that has ended no longer waits.
    const status = step.status === "waiting" && job.finished_at ? "unfinished" : step.status;
    const tone = status === "unfinished" ? "cancelled" : (TONES[status] ?? status);
    const picture = { viewBox: "0 0 1000 10", preserveAspectRatio: "none", "aria-hidden": "true" };
    return h(
      `li.step.${tone}`,
      { "data-key": offset + index },
      h("div.what", h("strong", step.name), h("span.muted", ` ${KINDS[step.kind]}`)),
      h("div.status", badge(status.replace("-", " "), tone)),
      h("svg.span", picture, h("path", { d: `M${left},0H${right}V10H${left}z` })),
      h("div.when", duration(ends[index] - start), note(time(step.started_at, now))),
      h("div.outcome", outcome(job, step, status === "waiting", now)),
    );
  }

  const link = (steps) => jobLink(job.id, { steps: String(steps) });
  const shown = `${number(offset + 1)} to ${number(offset + steps.length)} of ${number(total)}`;
  return [
    card(
      total > steps.length ? `Timeline: ${shown}` : "Timeline",
      h("ol.timeline", steps.map(row)),
    ),
    pager(
      offset > 0 && link(Math.max(0, offset - limit)),
      offset + steps.length < total && link(offset + limit),
    ),
  ];
}

function outcome(job, step, isWaiting, now) {
  const { kind, first_child, children_by_state, due_at, signal, result, error } = step;
  return [
    kind === "run" && note(h("a", { href: jobLink(first_child) }, `Job ${first_child}`)),
    children_by_state &&
      stateCounts(children_by_state, (state) => jobsLink({ parent: job.id, state })),
    isWaiting && due_at && note(kind === "sleep" ? "Ends " : "Times out ", time(due_at, now)),
    signal && note("Received ", h("code", signal)),
    result && result !== "null" && folded(result, "mono"),
    error && folded(error, "problem"),
  ];
}

const folded = (text, style) =>
  h("details.more", h(`summary.note.clipped.${style}`, text), h(`pre.${style}`, text));
