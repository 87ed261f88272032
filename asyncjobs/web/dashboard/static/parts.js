// Small pieces that several views share.

import { h } from "./dom.js";
import { capitalized, number, relative } from "./format.js";
import { jobsLink } from "./routes.js";

const ICONS = {
  check: "M5 12.5l4.5 4.5L19 7.5",
  alert: "M12 4L2.5 20h19zM12 10v4.5M12 17.2v.1",
  clock: "M12 3.5a8.5 8.5 0 1 0 0 17a8.5 8.5 0 0 0 0-17zM12 7.5V12l3 2",
  theme: "M20 14.5A8.5 8.5 0 1 1 9.5 4a7 7 0 0 0 10.5 10.5z",
  leave: "M10 4H5v16h5M15 8l4 4-4 4M19 12H9",
};

export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, h("path", { d: ICONS[name] }));

export const brand = () => [h("img", { src: "static/icon.svg", alt: "" }), "asyncjobs"];

/** `tone` is a job's state, whose colour it takes. */
export const badge = (label, tone = label) => h("span.badge", { class: `badge ${tone}` }, label);

export const button = (label, onclick, attributes = {}) =>
  h("button", { type: "button", "data-key": label, onclick, ...attributes }, label);

export const time = (moment, now) =>
  h("time", { datetime: moment, title: new Date(moment).toLocaleString() }, relative(moment, now));

export const card = (title, ...content) =>
  h("section.card", { "data-key": title }, h("h2", title), content);

export const empty = (title, ...hint) => h("div.empty", h("strong", title), h("p", hint));

/** A coloured box for something that the reader should know, with what can be done about it. */
export const notice = (tone, symbol, headline, advice, ...buttons) =>
  h(
    `div.finding.${tone}`,
    icon(symbol),
    h("div", h("strong", headline), advice && h("p.muted", advice)),
    h("div.buttons", buttons),
  );

export const nothing = () => h("span.faint", "–");

export const note = (...content) => h("div.note", content);

export const progressBar = (fraction) =>
  h(
    "span.progress",
    h("progress", { value: fraction, "aria-label": "Progress" }),
    `${Math.floor(fraction * 100)}%`,
  );

/** Text in which commands stand between backticks. */
export const withCode = (text) =>
  text.split("`").map((piece, index) => (index % 2 ? h("code", piece) : piece));

export const jsonField = (placeholder) =>
  h("textarea", { rows: 4, spellcheck: "false", autocapitalize: "off", placeholder });

/** A list to pick from, whose `options` are [value, label] pairs. Picking leads to `link(value)`. */
export function select(label, options, current, link) {
  const onchange = ({ target }) => (location.hash = link(target.value));
  const option = ([value, text]) => h("option", { value, selected: value === current }, text);
  // A new element for a new value, since a <select> remembers what was last picked in it.
  const key = `${label} ${current}`;
  const id = label.toLowerCase().replaceAll(" ", "-");
  return h("select", { id, "aria-label": label, "data-key": key, onchange }, options.map(option));
}

export function taskSelect(tasks, current, link) {
  const options = tasks
    .map(({ handle }) => handle)
    .sort()
    .map((handle) => [handle, handle]);
  return select("Task", [["", "All tasks"], ...options], current, link);
}

/** A field whose text leads to `link(text)` when it is entered or cleared. */
export function searchForm(label, value, link) {
  const go = (field) => (location.hash = link(field.value.trim()));
  function onsubmit(event) {
    event.preventDefault();
    go(event.target.elements.search);
  }
  const field = { id: "search", type: "search", placeholder: label, "aria-label": label, value };
  const oninput = ({ target }) => void (target.value || go(target));
  return h("form", { onsubmit, "data-key": `search ${value}` }, h("input", { ...field, oninput }));
}

/** A number of jobs, which leads to those that `filter` finds. */
export const countLink = (count, filter) =>
  count
    ? h(`a.count.${filter.state}`, { href: jobsLink(filter) }, number(count))
    : h("span.faint", "0");

/** A badge for each state that has jobs, which leads to `link(state)`. */
export function stateCounts(counts, link) {
  const present = Object.entries(counts).filter(([, count]) => count);
  const linked = ([state, count]) =>
    h("a", { href: link(state) }, badge(`${number(count)} ${state}`, state));
  return h("span.badges", present.map(linked));
}

export const isRefusal = (error) => [400, 404].includes(error?.status);

/** What `draw` makes of a view's own data, or why there is none. */
export function whenLoaded({ data, error }, draw, ...hint) {
  if (isRefusal(error)) return empty(capitalized(error.message), hint);
  return data ? draw(data) : h("p.empty.muted", error ? "Nothing to show yet." : "Loading…");
}

/** Links to the pages before and after, each of which may be absent. */
export const pager = (previous, next) =>
  h(
    "nav.buttons",
    { "aria-label": "Pages", onclick: () => scrollTo(0, 0) },
    previous && h("a.button", { href: previous, "data-key": "previous" }, "Previous page"),
    next && h("a.button", { href: next, "data-key": "next" }, "Next page"),
  );
