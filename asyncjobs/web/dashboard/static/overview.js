// The first view: what is wrong, how much is flowing, and who runs it.

import { chart, roundUp } from "./chart.js";
import { h } from "./dom.js";
import { STATES, count } from "./figures.js";
import { amount, capitalized, compact, duration, number } from "./format.js";
import { badge, button, card, empty, icon, note, time, withCode } from "./parts.js";
import { confirmReenable } from "./reenable.js";
import { jobsLink } from "./routes.js";
import { table } from "./table.js";
import { setEnabled } from "./task-actions.js";

const CHARTS = [
  {
    title: "Jobs per second",
    series: [
      ["enqueued", "Enqueued"],
      ["finished", "Finished"],
      ["failed", "Failed"],
    ],
    value: (rate) => number(rate < 100 ? rate : Math.round(rate)),
    tick: compact,
  },
  { title: "Backlog", series: [["queued", "Queued jobs"]], value: number, tick: compact },
  {
    title: "Oldest job",
    series: [["oldest", "Has waited"]],
    value: duration,
    tick: duration,
    round: (seconds) => {
      const unit = [86400, 3600, 60].find((size) => seconds > size * 2) ?? 1;
      return roundUp(seconds / unit) * unit;
    },
  },
];

export const overviewView = () => ({
  title: "Overview",
  draw: ({ now, findings, tasks, runners, isStale }) => [
    h("h1.unseen", "Overview"),
    h(
      "section.findings",
      { "aria-label": "Findings" },
      !isStale && allClear(findings),
      findings.map(finding),
    ),
    h(
      "div.tiles",
      STATES.map((state) => tile(state, count(tasks, [state]))),
    ),
    h("div.charts", CHARTS.map(chart)),
    card(
      "Runners",
      runners.length
        ? table(runnerColumns(now), runners, { kind: "runners", narrow: 900 })
        : empty("No runner", withCode("Start the app with a run rate, or `asyncjobs run --wait`.")),
    ),
  ],
});

const allClear = (findings) =>
  findings.every((each) => each.is_advice) &&
  h(
    "div.finding.done",
    icon("check"),
    h("div", h("strong", "All clear."), " ", h("span.muted", "Nothing is holding jobs up.")),
  );

// The kinds that stop jobs altogether, and the state of a finding's jobs where it is not "queued".
const SEVERE = ["stuck", "frozen", "unwritable", "no-standby"];
const STATE_OF_JOBS = { stuck: "running", crashes: "delayed" };

function finding({ kind, problem, fix, task, is_advice }) {
  const stuck = kind === "stuck";
  const [headline, ...details] = problem.split(/(?<=\.) /);
  const jobs = jobsLink({ task, state: STATE_OF_JOBS[kind] ?? "queued" });
  return h(
    `div.finding.${SEVERE.includes(kind) ? "failed" : is_advice ? "cancelled" : "delayed"}`,
    { "data-key": `${kind} ${task}` },
    icon("alert"),
    h("div", h("strong", headline), ` ${details.join(" ")}`, h("p.muted", withCode(fix))),
    h(
      "div.buttons",
      task && h("a.button", { href: jobs }, "See jobs"),
      stuck && button("Re-enable…", () => confirmReenable(task), { class: "primary" }),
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
