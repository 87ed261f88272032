// The first view: what is wrong, how much is flowing, and who runs it.

import { liveCharts, storedCharts } from "./charts.js";
import { h } from "./dom.js";
import { STATES, count } from "./figures.js";
import { amount, capitalized, number } from "./format.js";
import {
  badge,
  button,
  card,
  empty,
  icon,
  isRefusal,
  note,
  taskSelect,
  time,
  withCode,
} from "./parts.js";
import { PERIODS, STATS_PAUSE, isPeriod, loadStats } from "./periods.js";
import { confirmReenable } from "./reenable.js";
import { jobsLink, query } from "./routes.js";
import { table } from "./table.js";
import { forgetButton, setEnabled } from "./task-actions.js";

export function overviewView({ period, task }) {
  const link = (changes) => `#/${query({ period, task, ...changes })}`;
  const isLive = period === "live";
  const shownPeriod = isLive || isPeriod(period) ? period : "hour";
  const tab = (name) =>
    h(
      "a",
      { href: link({ period: name }), "aria-current": name === shownPeriod && "true" },
      capitalized(name),
    );

  function charts(loaded) {
    if (isRefusal(loaded?.error))
      return h("section.card", empty(capitalized(loaded.error.message)));
    return h("div.charts", isLive ? liveCharts() : storedCharts(shownPeriod, loaded.data));
  }

  const draw = ({ now, findings, tasks, runners, isStale }, loaded) => [
    h("h1.unseen", "Overview"),
    h(
      "section.findings",
      { "aria-label": "Findings" },
      !isStale && allClear(findings),
      findings.map((each) => finding(each, tasks)),
    ),
    h(
      "div.tiles",
      STATES.map((state) => tile(state, count(tasks, [state]))),
    ),
    h(
      "div.periods",
      h("nav.tabs", { "aria-label": "Period" }, ["live", ...Object.keys(PERIODS)].map(tab)),
      !isLive && taskSelect(tasks, loaded.data?.task ?? task, (task) => link({ task })),
    ),
    charts(loaded),
    card(
      "Runners",
      runners.length
        ? table(runnerColumns(now), runners, { kind: "runners", narrow: 900 })
        : empty("No runner", withCode("Start the app with a run rate, or `asyncjobs run --wait`.")),
    ),
  ];

  const load = isLive ? null : () => loadStats(shownPeriod, task);
  return { title: "Overview", load, pause: STATS_PAUSE, draw };
}

const allClear = (findings) =>
  findings.every((each) => each.is_advice) &&
  h(
    "div.finding.done",
    icon("check"),
    h(
      "div",
      h("strong", "All clear."),
      " ",
      h("span.muted", "Nothing holds jobs up, and no task keeps failing."),
    ),
  );

// The kinds that stop jobs altogether, and the state of a finding's jobs where it is not "queued".
const SEVERE = ["stuck", "frozen", "unwritable", "failing", "no-standby"];
const STATE_OF_JOBS = { stuck: "running", crashes: "delayed", "unknown-task": "" };

function finding({ kind, problem, fix, task, is_advice }, tasks) {
  const known = tasks.find((each) => each.handle === task);
  const stuck = kind === "stuck";
  const [headline, ...details] = problem.split(/(?<=\.) /);
  const failing = kind === "failing" && (known.counts.failed ? "failed" : "delayed");
  const jobs = jobsLink({ task, state: failing || (STATE_OF_JOBS[kind] ?? "queued") });
  return h(
    `div.finding.${SEVERE.includes(kind) ? "failed" : is_advice ? "cancelled" : "delayed"}`,
    { "data-key": `${kind} ${task}` },
    icon("alert"),
    h("div", h("strong", headline), ` ${details.join(" ")}`, h("p.muted", withCode(fix))),
    h(
      "div.buttons",
      task && h("a.button", { href: jobs }, "See jobs"),
      kind.includes("group") && h("a.button", { href: `#/groups${query({ task })}` }, "See groups"),
      stuck && button("Re-enable…", () => confirmReenable(task), { class: "primary" }),
      kind === "unknown-task" && known && forgetButton(known),
      kind === "disabled" && button("Enable", () => setEnabled(task, true), { class: "primary" }),
    ),
  );
}

const tile = (state, jobs) =>
  h(
    `a.tile.card.${state}`,
    { href: jobsLink({ state }) },
    h("span", capitalized(state)),
    h("strong", number(jobs)),
  );

const runnerColumns = (now) => [
  {
    name: "Process",
    kind: "lead",
    cell: ({ host, pid }) => [h("strong", host), h("span.muted", ` pid ${pid}`)],
  },
  {
    name: "Status",
    cell: ({ alive, outage }) => [
      alive ? badge("alive", "done") : badge("dead", "failed"),
      outage && note("Internal connection down"),
    ],
  },
  { name: "Mode", cell: (runner) => runner.mode },
  {
    name: "Run rate",
    cell: ({ run_rate }) => (run_rate === null ? "auto" : `${+run_rate.toPrecision(3)} per page`),
  },
  { name: "Takes", cell: (runner) => amount(runner.tasks.length, "task") },
  { name: "Started", cell: (runner) => time(runner.started_at, now) },
  {
    name: "Slots in use",
    cell: ({ running, concurrency }) =>
      h(
        "span.progress",
        h("progress", { value: running, max: concurrency || 1, "aria-label": "Slots in use" }),
        `${number(running)} of ${number(concurrency)}`,
      ),
  },
];
