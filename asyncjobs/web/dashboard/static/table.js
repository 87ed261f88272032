// Tables. In a narrow window each row becomes a small grid.

import { h } from "./dom.js";

/**
 * Each column has a `name`, a `cell` for an item, and optionally a `kind`, its own `head` and the
 * direction in which it is `sorted`. `narrow` is the widest window that is too narrow for a row.
 */
export function table(columns, items, { kind, narrow = 760, key = (item) => item.id }) {
  const head = ({ name, kind, head, sorted }) =>
    h("th", { class: kind, scope: "col", "aria-sort": sorted }, head ?? name);
  const cell = (item, { name, kind, cell }) =>
    h("td", { class: kind, "data-label": name }, cell(item));
  const row = (item) =>
    h(
      "tr",
      { "data-key": key(item) },
      columns.map((column) => cell(item, column)),
    );
  return h(
    "table",
    { class: `${kind} ${innerWidth <= narrow ? "stacked" : ""}` },
    h("thead", h("tr", columns.map(head))),
    h("tbody", inShownOrder(items, kind, key).map(row)),
  );
}

/** While the pointer is on a row's buttons, no other row may take its place. */
function inShownOrder(items, kind, key) {
  const body = document.querySelector(`table.${kind} tbody:has(.controls button:hover)`);
  if (!body) return items;
  const places = new Map([...body.rows].map((row, index) => [row.dataset.key, index]));
  const place = (item) => places.get(String(key(item))) ?? places.size;
  return items.toSorted((one, other) => place(one) - place(other));
}
