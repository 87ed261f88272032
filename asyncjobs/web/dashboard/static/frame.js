// What surrounds every view: the bar at the top, and the notice that contact is lost.

import { h } from "./dom.js";
import { brand, icon, notice } from "./parts.js";

const SECTIONS = [
  ["", "Overview"],
  ["tasks", "Tasks"],
  ["jobs", "Jobs"],
  ["groups", "Groups"],
  ["schedules", "Schedules"],
];
const STALE = "Trying again. What you see may be out of date.";
const THEME_KEY = "asyncjobs theme";
const root = document.documentElement;

root.dataset.theme = localStorage.getItem(THEME_KEY) ?? "";

function switchTheme() {
  const dark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  localStorage.setItem(THEME_KEY, root.dataset.theme);
}

const iconButton = (name, label, onclick) =>
  h("button.plain", { onclick, title: label, "aria-label": label }, icon(name));

export function frame({ section, findings, trouble, logOut }, content) {
  const link = ([path, label]) =>
    h(
      "a",
      { href: `#/${path}`, "aria-current": path === section && "page" },
      label,
      !path && findings > 0 && h("span.tally.delayed", { title: "Findings" }, findings),
    );
  return [
    h(
      "header.bar",
      h("a.brand", { href: "#/" }, brand()),
      h("nav.tabs", { "aria-label": "Views" }, SECTIONS.map(link)),
      h(`span.pulse.${trouble ? "failed" : "done"}`, trouble ? "Offline" : "Live"),
      iconButton("theme", "Switch between light and dark", switchTheme),
      iconButton("leave", "Log out", logOut),
    ),
    h(
      "main.stack",
      trouble &&
        h("div.offline", { role: "alert" }, notice("failed", "alert", trouble.message, STALE)),
      content,
    ),
  ];
}
