// One job: what it was given, how each attempt went, and what came of it.

import { get } from "./api.js";
import { h } from "./dom.js";
import { amount, capitalized, duration, number, secondsBetween } from "./format.js";
import { CANCEL, RETRY, changeJobs } from "./job-actions.js";
import { isUnderWay, isWaitingToStart, jobTable } from "./job-table.js";
import { badge, button, card, empty, notice, progressBar, time, whenLoaded } from "./parts.js";
import { confirmReenable } from "./reenable.js";
import { jobLink, jobsLink } from "./routes.js";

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

export const jobView = (id) => ({
  title: `Job ${id}`,
  async load() {
    const job = await get(`api/jobs/${encodeURIComponent(id)}`);
    const children = job.children && (await get("api/jobs", { parent: id, order: "oldest" }));
    return { job, children };
  },
  draw: ({ now }, loaded) =>
    whenLoaded(loaded, (data) => draw(data, now), h("a", { href: jobsLink() }, "See all jobs")),
});

function draw({ job, children }, now) {
  const events = job.history.toReversed().map((each, index) => event(each, index, now));
  const history = events.length
    ? h("ol.history", events)
    : empty("None has ended yet", "Each attempt is listed here when it ends.");
  const texts = values(job).map(([name, text]) => card(name, h("pre", { tabindex: 0 }, text)));
  const allChildren = jobsLink({ parent: job.id, order: "oldest" });
  return [
    h(
      "div.heading",
      h("h1", job.task, h("span.id", ` #${job.id}`), " ", badge(job.state)),
      h("div.buttons", actionButton(RETRY, job), actionButton(CANCEL, job)),
    ),
    situation(job),
    h(
      "dl.facts.card",
      facts(job, now).map(([name, value]) => h("div", h("dt", name), h("dd", value))),
    ),
    h("div.columns", h("div.stack", card("History", history)), h("div.stack", texts)),
    children?.jobs?.length > 0 && card("Children", jobTable(children.jobs, now)),
    children?.next && h("div.buttons", h("a.button", { href: allChildren }, "All children")),
  ];
}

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
  return job.waiting_for && notice("delayed", "clock", `It waits for ${job.waiting_for}.`);
}

function childCounts({ id, children_by_state }) {
  const link = ([state, count]) =>
    h("a", { href: jobsLink({ parent: id, state }) }, badge(`${number(count)} ${state}`, state));
  const present = Object.entries(children_by_state).filter(([, count]) => count);
  return h("span.badges", present.map(link));
}

function facts(job, now) {
  const linked = (id) => id && h("a", { href: jobLink(id) }, `Job ${id}`);
  return [
    ["Task", h("a", { href: jobsLink({ task: job.task }) }, job.task)],
    ["Attempts", `${job.attempt} of ${job.max_attempts}`],
    ["Priority", String(job.priority)],
    ["Enqueued", time(job.enqueued_at, now)],
    ["Due", isWaitingToStart(job) && time(job.run_at, now)],
    ["Progress", isUnderWay(job) && progressBar(job.progress)],
    ["Rescued", job.rescues && amount(job.rescues, "time")],
    ["Children", job.children && childCounts(job)],
    ["Parent", linked(job.parent)],
    ["Superseded by", linked(job.successor)],
  ].filter(([, value]) => value);
}

function values(job) {
  const metadata = Object.entries(job.metadata).map(([key, value]) => `${key}: ${value}`);
  return [
    ["Arguments", job.arguments],
    ["Result", job.result],
    ["Checkpoint", job.checkpoint],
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
