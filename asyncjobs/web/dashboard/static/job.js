// One job: what it was given, how each attempt went, and what came of it.

import { get } from "./api.js";
import { h } from "./dom.js";
import { amount, capitalized, duration, secondsBetween } from "./format.js";
import { CANCEL, RETRY, changeJobs } from "./job-actions.js";
import { isUnderWay, jobTable, took } from "./job-table.js";
import {
  badge,
  button,
  card,
  empty,
  note,
  notice,
  progressBar,
  stateCounts,
  time,
  whenLoaded,
} from "./parts.js";
import { confirmReenable } from "./reenable.js";
import { jobLink, jobsLink } from "./routes.js";
import { sendSignal } from "./signal.js";
import { timeline } from "./timeline.js";

const TONES = {
  error: "failed",
  lost: "delayed",
  interrupted: "delayed",
  snoozed: "delayed",
  unfit: "delayed",
  "cancel-requested": "cancelled",
  retried: "queued",
};
// These happen to a running job, but are not the end of one of its attempts.
const TITLES = {
  snoozed: "Put itself off",
  unfit: "Did not fit the runner's code",
  "cancel-requested": "Asked to stop",
};

export const jobView = (id, { steps: offset }) => ({
  title: `Job ${id}`,
  async load() {
    const path = `api/jobs/${encodeURIComponent(id)}`;
    const [job, steps] = await Promise.all([get(path), get(`${path}/steps`, { offset })]);
    const children = job.children && (await get("api/jobs", { parent: id, order: "oldest" }));
    return { job, steps, children };
  },
  draw: (overview, loaded) =>
    whenLoaded(
      loaded,
      (data) => draw(data, overview),
      h("a", { href: jobsLink() }, "See all jobs"),
    ),
});

function draw({ job, steps, children }, { now, tasks }) {
  const events = job.history.toReversed().map((each, index) => event(each, index, now));
  const history = events.length
    ? h("ol.history", events)
    : empty("No attempt has ended yet", "Each is listed here when it does.");
  const texts = values(job).map(([name, text]) => card(name, h("pre", { tabindex: 0 }, text)));
  const allChildren = jobsLink({ parent: job.id, order: "oldest" });
  return [
    h(
      "div.heading",
      h("h1", job.task, h("span.id", ` #${job.id}`), " ", badge(job.state)),
      h("div.buttons", actionButton(RETRY, job), actionButton(CANCEL, job)),
    ),
    situation(job),
    isWaitingToStart(job) &&
      tasks.some((task) => task.handle === job.task && task.status === "DISABLED") &&
      notice("delayed", "clock", "It will not start while its task is disabled."),
    h(
      "dl.facts.card",
      facts(job, now).map(([name, value]) => h("div", h("dt", name), h("dd", value))),
    ),
    steps.total > 0 && timeline(job, steps, now),
    h("div.columns", h("div.stack", card("History", history)), h("div.stack", texts)),
    children?.jobs?.length > 0 && card("Children", jobTable(children.jobs, now)),
    children?.next && h("div.buttons", h("a.button", { href: allChildren }, "All children")),
  ];
}

const isWaitingToStart = (job) => ["queued", "delayed"].includes(job.state) && !job.waiting_for;

function actionButton(action, job) {
  const change = () => changeJobs(action, [job], job.as_of);
  const style = { class: job.state === "failed" && "primary" };
  return action.appliesTo(job) && button(action.verb, change, style);
}

/** What its state does not say. */
function situation(job) {
  if (job.stuck) {
    const reenable = button("Re-enable…", () => confirmReenable(job.task), { class: "primary" });
    const advice = "If it is safe to repeat, re-enable its task. To give it up, cancel it.";
    return notice("failed", "alert", `It is stuck: ${job.stuck}.`, advice, reenable);
  }
  if (job.stopping) {
    const advice = "A plain def goes on until it looks at job.stopping, or returns.";
    return notice("delayed", "clock", "It was asked to stop, and is still running.", advice);
  }
  const send = button("Send signal…", () => sendSignal(job), { class: "primary" });
  const headline = `It waits for ${job.waiting_for}.`;
  return (
    job.waiting_for && notice("delayed", "clock", headline, null, job.signals.length > 0 && send)
  );
}

function facts(job, now) {
  const children = (state) => jobsLink({ parent: job.id, state });
  const group = jobsLink({ task: job.task, group: job.group });
  const linked = (id) => id && h("a", { href: jobLink(id) }, `Job ${id}`);
  return [
    ["Task", h("a", { href: jobsLink({ task: job.task }) }, job.task)],
    ["Group", job.group && h("a", { href: group }, job.group)],
    ["Attempts", `${job.attempt} of ${job.max_attempts}`],
    ["Priority", String(job.priority)],
    ["Enqueued", time(job.enqueued_at, now)],
    ["Due", isWaitingToStart(job) && time(job.run_at, now)],
    ["Started", job.started_at && time(job.started_at, now)],
    ["Took", took(job, now)],
    ["Ended", job.finished_at && time(job.finished_at, now)],
    ["Key", job.unique_key],
    ["Idempotency key", job.idempotency_key],
    ["Progress", isUnderWay(job) && [progressBar(job.progress), note(job.progress_message)]],
    ["Rescued", job.rescues && amount(job.rescues, "time")],
    ["Children", job.children && stateCounts(job.children_by_state, children)],
    ["Parent", linked(job.parent)],
    ["Superseded by", linked(job.successor)],
  ].filter(([, value]) => value);
}

function values(job) {
  const unreceived = Object.entries(job.unreceived).map(([name, count]) => `${name} (${count})`);
  const metadata = Object.entries(job.metadata).map(([key, value]) => `${key}: ${value}`);
  return [
    ["Arguments", job.arguments],
    ["Result", job.result],
    ["Checkpoint", job.checkpoint],
    ["Signals not yet received", unreceived.join("\n")],
    ["Metadata", metadata.join("\n")],
  ].filter(([, text]) => text);
}

function event({ outcome, attempt, started_at, at, error, traceback }, index, now) {
  const isAttempt = started_at && !TITLES[outcome];
  return h(
    "li",
    { "data-key": `${at} ${outcome}` },
    h(
      "div.summary",
      badge(outcome, TONES[outcome]),
      h("strong", isAttempt ? `Attempt ${attempt}` : (TITLES[outcome] ?? capitalized(outcome))),
      h(
        "span.muted",
        isAttempt && `took ${duration(secondsBetween(started_at, at))} · `,
        time(at, now),
      ),
    ),
    error && h("p.error.mono", error),
    traceback &&
      h(
        "details",
        { open: index === 0 },
        h("summary", "Traceback"),
        h("pre", { tabindex: 0 }, traceback),
      ),
  );
}
