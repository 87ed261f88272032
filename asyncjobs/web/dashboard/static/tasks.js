// Every task, with its figures and its switches.

import { h } from "./dom.js";
import { capitalized, duration, exactly, number, relative, secondsBetween } from "./format.js";
import { redraw } from "./live.js";
import { badge, button, countLink, empty, note, nothing, select, time, withCode } from "./parts.js";
import { PERIODS, STATS_PAUSE, isPeriod, loadStats } from "./periods.js";
import { reenableBox } from "./reenable.js";
import { jobLink, jobsLink, query } from "./routes.js";
import { table } from "./table.js";
import { forgetButton, runTask, setEnabled } from "./task-actions.js";

const TONES = { ENABLED: "done", RUNNING: "running", DISABLED: "cancelled" };
const VERDICTS = { leave: "never rescued", force: "always re-enabled" };
const LAYOUT = { kind: "tasks", narrow: 1260 };

const timing = (key) => ({
  name: capitalized(key),
  value: ({ figures }) => figures?.[key]?.p95,
  cell: ({ figures }) =>
    figures?.[key]
      ? h("span", { title: timingDetails(figures[key]) }, duration(figures[key].p95))
      : nothing(),
});

// The columns that sort the table, by the name that the address has for each.
const FIGURES = {
  ...Object.fromEntries(
    ["queued", "delayed", "running", "done", "failed"].map((state) => [
      state,
      {
        name: capitalized(state),
        value: ({ counts }) => counts[state],
        cell: ({ counts, handle }) => countLink(counts[state], { task: handle, state }),
      },
    ]),
  ),
  wait: timing("wait"),
  duration: timing("duration"),
  errors: { name: "Errors", value: errorRate, cell: errorCell },
};

// By period. Sorting leads to a new address, and its rows should not wait for these again.
const latestStats = {};

export function tasksView({ period, sort, order }) {
  const link = (changes) => `#/tasks${query({ period, sort, order, ...changes })}`;
  const shownPeriod = isPeriod(period) ? period : "day";
  const drawBox = reenableBox();

  function sorted(tasks) {
    const sign = order === "ascending" ? 1 : -1;
    if (sort === "name") return tasks.toSorted((a, b) => -sign * a.handle.localeCompare(b.handle));
    if (!Object.hasOwn(FIGURES, sort)) return tasks;
    // A task without the figure comes last in either order.
    const value = (task) => FIGURES[sort].value(task) ?? sign * Number.MAX_VALUE;
    return tasks.toSorted((a, b) => sign * (value(a) - value(b)));
  }

  function sortable([key, column]) {
    const turned = key === sort && order !== "ascending" ? "ascending" : null;
    return {
      ...column,
      kind: "figure",
      head: h("a", { href: link({ sort: key, order: turned }) }, column.name),
      sorted: key === sort && (turned ? "descending" : "ascending"),
    };
  }

  function draw({ now, tasks, runners }, loaded) {
    const stats = (latestStats[shownPeriod] = loaded.data ?? latestStats[shownPeriod]);
    const figures = new Map(Object.entries(stats?.tasks ?? {}));
    const search = document.getElementById("find-task")?.value.trim().toLowerCase() ?? "";
    const found = tasks
      .filter((task) => task.handle.toLowerCase().includes(search))
      .map((task) => ({ ...task, figures: figures.get(task.handle) }));
    const none = tasks.length
      ? empty("No such task", `No handle contains “${search}”.`)
      : empty("No tasks yet", withCode("Register a function with `@jobs.task`."));
    const columns = [
      lead(now),
      ...Object.entries(FIGURES).map(sortable),
      last(now),
      switches(runners),
    ];
    const periods = Object.keys(PERIODS).map((name) => [name, `Last ${name}`]);
    const sorts = Object.entries(FIGURES).map(([key, { name }]) => [
      key,
      `By ${name.toLowerCase()}`,
    ]);
    const field = { id: "find-task", type: "search", placeholder: "Find a task" };
    const explanation = `Wait and duration are 95th percentiles, and errors a share of the attempts, over the last ${shownPeriod}.`;
    return [
      h(
        "div.heading",
        h("h1", "Tasks"),
        select("Period", periods, shownPeriod, (period) => link({ period })),
        select("Sort", [["", "By id"], ["name", "By name"], ...sorts], sort, (sort) =>
          link({ sort, order: null }),
        ),
        h("input", { ...field, "aria-label": field.placeholder, oninput: redraw }),
      ),
      h(
        "section.card",
        found.length
          ? [table(columns, sorted(found), LAYOUT), h("p.rest.muted", explanation)]
          : none,
      ),
      drawBox(),
    ];
  }

  return { title: "Tasks", load: () => loadStats(shownPeriod), pause: STATS_PAUSE, draw };
}

const timingDetails = ({ p50, longest }) => `Median ${duration(p50)}, longest ${duration(longest)}`;

function errorRate({ figures }) {
  const attempts = figures ? figures.errors + figures.done : 0;
  return attempts ? figures.errors / attempts : null;
}

function errorCell(task) {
  const rate = errorRate(task);
  if (rate === null) return nothing();
  const { errors, done } = task.figures;
  const title = `${number(errors)} of ${number(errors + done)} attempts`;
  const text = rate > 0 && rate < 0.001 ? "<0.1%" : `${number(rate * 100)}%`;
  return h(rate ? "span.count.failed" : "span.faint", { title }, text);
}

const lead = (now) => ({
  name: "Task",
  kind: "lead",
  cell: (task) => [
    h("a.name", { href: jobsLink({ task: task.handle }) }, task.handle),
    " ",
    badge(task.status.toLowerCase(), TONES[task.status]),
    task.stuck > 0 && badge(`${number(task.stuck)} stuck`, "failed"),
    note(traits(task, now).join(" · ")),
  ],
});

const last = (now) => ({
  name: "Last result",
  kind: "last",
  cell: ({ last_result, last_job, last_run }) =>
    last_result
      ? [h("a", { href: jobLink(last_job) }, badge(last_result)), note(time(last_run, now))]
      : nothing(),
});

function traits(task, now) {
  const { id, manual, concurrency, rate_limit, verdict, running_since, next_run } = task;
  return [
    `id ${id}`,
    manual && "manual",
    concurrency && `${number(concurrency)} at a time`,
    rate_limit && `${number(rate_limit[0])} per ${exactly(rate_limit[1])}`,
    VERDICTS[verdict],
    running_since && `running for ${duration(secondsBetween(running_since, now))}`,
    next_run && `next run ${relative(next_run, now)}`,
  ].filter(Boolean);
}

const switches = (runners) => ({
  name: "",
  head: h("span.unseen", "Actions"),
  kind: "controls",
  cell(task) {
    const off = task.status === "DISABLED";
    const isKnown =
      task.defined ||
      runners.some((each) => each.alive && [...each.tasks, ...each.other_tasks].includes(task.id));
    return h(
      "div.buttons",
      !isKnown && forgetButton(task),
      button("Run now", () => runTask(task)),
      button(off ? "Enable" : "Disable", () => setEnabled(task.handle, off), {
        "data-key": "switch",
      }),
    );
  },
});
