// Groups by backlog, each with its pause.

import { get, post } from "./api.js";
import { perform } from "./dialog.js";
import { h } from "./dom.js";
import {
  badge,
  button,
  countLink,
  empty,
  note,
  searchForm,
  taskSelect,
  time,
  whenLoaded,
  withCode,
} from "./parts.js";
import { capitalized } from "./format.js";
import { jobsLink, query } from "./routes.js";
import { table } from "./table.js";

export function groupsView({ task, group }) {
  const link = (changes) => `#/groups${query({ task, group, ...changes })}`;

  function list({ groups, more }, now) {
    if (!groups.length) {
      return empty(
        group ? `The group “${group}” has no unfinished jobs` : "No group has unfinished jobs",
        withCode("Sort a task's jobs into groups with `@jobs.task(group_by=…)`."),
      );
    }
    const longest = Math.max(1, ...groups.map(backlog));
    return [
      table(columns(longest, now), groups, {
        kind: "groups",
        key: (each) => `${each.task} ${each.name}`,
      }),
      more && h("p.rest.muted", "These have the longest backlogs. Find another by its name."),
    ];
  }

  const draw = ({ now, tasks }, loaded) => [
    h(
      "div.heading",
      h("h1", "Groups"),
      taskSelect(tasks, loaded.data?.task ?? task, (task) => link({ task })),
      searchForm("Exact group", group, (group) => link({ group: group || null })),
    ),
    h(
      "section.card",
      whenLoaded(loaded, (data) => list(data, now)),
    ),
  ];

  return { title: "Groups", load: () => get("api/groups", { task, group }), draw };
}

const backlog = ({ queued, delayed }) => queued + delayed;

const columns = (longest, now) => [
  {
    name: "Group",
    kind: "lead",
    cell: ({ task, name, paused, snoozed_until }) => [
      h("a.name", { href: jobsLink({ task, group: name }) }, name || '""'),
      paused && badge("paused", "cancelled"),
      note(task, snoozed_until && [" · snoozed, goes on ", time(snoozed_until, now)]),
    ],
  },
  {
    name: "Backlog",
    kind: "backlog",
    cell: (group) =>
      h("progress", { value: backlog(group), max: longest, "aria-label": "Backlog" }),
  },
  ...["queued", "delayed", "running"].map((state) => ({
    name: capitalized(state),
    kind: "figure",
    cell: (group) => countLink(group[state], { task: group.task, state, group: group.name }),
  })),
  { name: "", head: h("span.unseen", "Actions"), kind: "controls", cell: pauseButton },
];

function pauseButton({ task, name, paused }) {
  const change = async () => {
    const path = `api/tasks/${encodeURIComponent(task)}/${paused ? "enable" : "disable"}`;
    const { changed } = await post(path, { group: name });
    const what = `group “${name}” of ${task}`;
    if (!changed) return `The ${what} was ${paused ? "not" : "already"} paused.`;
    return paused ? `Resumed ${what}.` : `Paused ${what}. Its jobs are kept, and wait.`;
  };
  const label = paused ? "Resume" : "Pause";
  return h(
    "div.buttons",
    button(label, () => perform(change), { "data-key": "switch" }),
  );
}
