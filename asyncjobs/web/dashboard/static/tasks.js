// Every task, with its switches.

import { h } from "./dom.js";
import { capitalized, duration, number, relative, secondsBetween } from "./format.js";
import { redraw } from "./live.js";
import { badge, button, countLink, empty, note, nothing, time, withCode } from "./parts.js";
import { reenableBox } from "./reenable.js";
import { jobLink, jobsLink } from "./routes.js";
import { table } from "./table.js";
import { runTask, setEnabled } from "./task-actions.js";

const TONES = { ENABLED: "done", RUNNING: "running", DISABLED: "cancelled" };
const VERDICTS = { leave: "never rescued", force: "always re-enabled" };
const LAYOUT = { kind: "tasks", narrow: 1180 };

export function tasksView() {
  const drawBox = reenableBox();
  let search = "";

  function oninput({ target }) {
    search = target.value.trim().toLowerCase();
    redraw();
  }

  function draw({ now, tasks }) {
    const found = tasks.filter((task) => task.handle.toLowerCase().includes(search));
    const none = tasks.length
      ? empty("No such task", `No handle contains “${search}”.`)
      : empty("No tasks yet", withCode("Register a function with `@jobs.task`."));
    const field = { type: "search", placeholder: "Find a task", "aria-label": "Find a task" };
    return [
      h("div.heading", h("h1", "Tasks"), h("input", { ...field, oninput })),
      h("section.card", found.length ? table(columns(now), found, LAYOUT) : none),
      drawBox(),
    ];
  }

  return { title: "Tasks", draw };
}

const columns = (now) => [
  {
    name: "Task",
    kind: "lead",
    cell: (task) => [
      h("a.name", { href: jobsLink({ task: task.handle }) }, task.handle),
      " ",
      badge(task.status.toLowerCase(), TONES[task.status]),
      task.stuck > 0 && badge(`${number(task.stuck)} stuck`, "failed"),
      note(traits(task, now).join(" · ")),
    ],
  },
  ...["queued", "delayed", "running", "done", "failed"].map((state) => ({
    name: capitalized(state),
    kind: "figure",
    cell: ({ counts, handle }) => countLink(counts[state], { task: handle, state }),
  })),
  {
    name: "Last result",
    kind: "last",
    cell: ({ last_result, last_job, last_run }) =>
      last_result
        ? [h("a", { href: jobLink(last_job) }, badge(last_result)), note(time(last_run, now))]
        : nothing(),
  },
  { name: "", head: h("span.unseen", "Actions"), kind: "controls", cell: switches },
];

function traits(task, now) {
  const { id, manual, concurrency, rate_limit, verdict, running_since, next_run } = task;
  return [
    `id ${id}`,
    manual && "manual",
    concurrency && `${number(concurrency)} at a time`,
    rate_limit && `${number(rate_limit[0])} per ${duration(rate_limit[1])}`,
    VERDICTS[verdict],
    running_since && `running for ${duration(secondsBetween(running_since, now))}`,
    next_run && `next run ${relative(next_run, now)}`,
  ].filter(Boolean);
}

function switches(task) {
  const off = task.status === "DISABLED";
  return h(
    "div.buttons",
    button("Run now", () => runTask(task)),
    button(off ? "Enable" : "Disable", () => setEnabled(task.handle, off), {
      "data-key": "switch",
    }),
  );
}
