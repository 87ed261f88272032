// What runs by the clock: tasks with a schedule in their code, and schedules made at run time.

import { get } from "./api.js";
import { h } from "./dom.js";
import { exactly, number } from "./format.js";
import {
  badge,
  card,
  empty,
  note,
  nothing,
  pager,
  searchForm,
  taskSelect,
  time,
  whenLoaded,
  withCode,
} from "./parts.js";
import { jobLink, jobsLink, query } from "./routes.js";
import { table } from "./table.js";

export function schedulesView({ task, key, after, before }) {
  const link = (changes) => `#/schedules${query({ task, key, ...changes })}`;

  function draw({ now, tasks }, loaded) {
    const handle = loaded.data?.task ?? task;
    const wanted = tasks.filter((each) => !handle || each.handle === handle);
    const inCode = key ? [] : wanted.filter((each) => each.schedule);
    const made = wanted.reduce((total, each) => total + each.schedules, 0);
    const disabled = tasks.filter((each) => each.status === "DISABLED").map((each) => each.handle);
    const list = ({ schedules }) =>
      schedules.length
        ? table(runTimeColumns(now, disabled), schedules, {
            kind: "schedules",
            key: (each) => each.task + each.key,
          })
        : empty(key ? `None has the key “${key}”` : "None", withCode(HOW_TO_MAKE));
    const scheduled = tasks.filter((each) => each.schedule || each.schedules);
    const { previous, next } = loaded.data ?? {};
    return [
      h(
        "div.heading",
        h("h1", "Schedules"),
        taskSelect(scheduled, handle, (task) => link({ task })),
        searchForm("Exact key", key, (key) => link({ key })),
      ),
      inCode.length > 0 &&
        !previous &&
        card("In the code", table(inCodeColumns(now), inCode, { kind: "in-code" })),
      card(`Made at run time: ${number(made)}`, whenLoaded(loaded, list)),
      pager(previous && link({ before: previous }), next && link({ after: next })),
    ];
  }

  return {
    title: "Schedules",
    load: () => get("api/schedules", { task, key, after, before }),
    draw,
  };
}

const HOW_TO_MAKE = "Make one with `await task.schedule(key, cron=…)`.";

const taskLink = (task) => h("a.name", { href: jobsLink({ task }) }, task);

function nextRun(moment, now, isDisabled) {
  if (isDisabled) return badge("disabled", "cancelled");
  return moment ? time(moment, now) : nothing();
}

const inCodeColumns = (now) => [
  { name: "Task", kind: "lead wide", cell: ({ handle }) => taskLink(handle) },
  { name: "When", cell: ({ schedule }) => h("code", schedule) },
  { name: "Next run", cell: (task) => nextRun(task.next_run, now, task.status === "DISABLED") },
  {
    name: "Last result",
    cell: ({ last_result, last_job }) =>
      last_result ? h("a", { href: jobLink(last_job) }, badge(last_result)) : nothing(),
  },
];

const runTimeColumns = (now, disabled) => [
  {
    name: "Task and key",
    kind: "lead wide",
    cell: (each) => [
      taskLink(each.task),
      h("span.id", ` ${each.key}`),
      each.arguments !== "{}" && h("div.note.mono", each.arguments),
    ],
  },
  {
    name: "When",
    cell: ({ cron, every, timezone }) => [
      h("code", cron ?? `every ${exactly(every)}`),
      timezone && note(timezone),
    ],
  },
  { name: "Next run", cell: (each) => nextRun(each.next_run, now, disabled.includes(each.task)) },
  {
    name: "Last job",
    cell: ({ last_job }) =>
      last_job ? h("a", { href: jobLink(last_job) }, `#${last_job}`) : nothing(),
  },
];
