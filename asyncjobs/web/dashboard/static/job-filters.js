// The form that searches and filters jobs.

import { h } from "./dom.js";
import { REPEATED } from "./routes.js";

const FIELDS = [
  ["where", "Argument", "order=4711"],
  ["key", "Key", "unique or idempotency"],
  ["group", "Group", ""],
  ["metadata", "Metadata", "request=8f3a"],
  ["since", "Enqueued since", "24h"],
  ["until", "Enqueued until", "2027-01-31 09:30"],
];
const NAMES = ["search", ...FIELDS.map(([name]) => name)];
const WITHOUT_ZONE = /^(\d{4})-(\d\d)-(\d\d)(?:[ T](\d\d):?(\d\d)?:?(\d\d(?:[.,]\d+)?)?)?$/i;
const TYPED = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };

/** Entering the form leads to `link(changes)`. */
export function filterForm(filter, link) {
  const withEach = (value) => link(Object.fromEntries(NAMES.map((name) => [name, value(name)])));
  function onsubmit(event) {
    event.preventDefault();
    const form = new FormData(event.target);
    location.hash = withEach((name) => {
      const typed = form.getAll(name).map((text) => text.trim() || null);
      return REPEATED.includes(name) ? typed : typed[0];
    });
  }
  const input = (name, value, more) => h("input", { name, value, ...TYPED, ...more });
  const field = ([name, label, placeholder]) =>
    [filter[name]].flat().map((value, index) => {
      return h("label", label, input(name, value, { id: name + (index || ""), placeholder }));
    });
  const search = { id: "search", type: "search", placeholder: "Text in arguments, keys or errors" };
  const used = FIELDS.filter(([name]) => name in filter).length;
  const values = NAMES.map((name) => filter[name]);
  return h(
    "form.filters",
    // A new element for a new filter, since fields remember what was typed in them.
    { role: "search", onsubmit, "data-key": JSON.stringify(values) },
    h(
      "div.inline",
      input("search", filter.search, { ...search, "aria-label": "Search" }),
      h("button", "Search"),
      (used > 0 || filter.search) && h("a.button", { href: withEach(() => null) }, "Clear"),
    ),
    h(
      "details",
      { open: used > 0 },
      h("summary", "Filters", used > 0 && ` (${used})`),
      h("div.fields", FIELDS.map(field)),
    ),
  );
}

/** The filter for a request. A time without a zone is the reader's, and not the app's. */
export const inReadersZone = (filter) => ({
  ...filter,
  since: withZone(filter.since),
  until: withZone(filter.until),
});

function withZone(text) {
  const daysAgo = ["today", "yesterday"].indexOf(text?.toLowerCase());
  if (daysAgo >= 0) {
    const now = new Date();
    return new Date(now.getFullYear(), now.getMonth(), now.getDate() - daysAgo).toISOString();
  }
  const [, year, month, day, hour = "00", minute = "00", second = "00"] =
    text?.match(WITHOUT_ZONE) ?? [];
  const moment = new Date(`${year}-${month}-${day}T${hour}:${minute}:${second.replace(",", ".")}`);
  // Dates take the 31st of February for a day in March. The app will say what is wrong with it.
  return moment.getDate() === Number(day) ? moment.toISOString() : text;
}

/** Such as: search “4711”, where “order=7”. */
export const inWords = (filter) =>
  Object.entries(filter)
    .flatMap(([name, values]) => [values].flat().map((value) => `${name} “${value}”`))
    .join(", ");
