// A list of jobs.

import { get } from "./api.js";
import { waitFor } from "./dialog.js";
import { h } from "./dom.js";
import { duration, secondsBetween } from "./format.js";
import { redraw } from "./live.js";
import { badge, note, progressBar, time } from "./parts.js";
import { jobLink } from "./routes.js";
import { table } from "./table.js";

// A list has only the start of long texts. These are the whole texts of the rows that are unfolded.
const unfolded = new Map();
addEventListener("hashchange", () => unfolded.clear());

export const jobTable = (jobs, now, ...firstColumns) =>
  table([...firstColumns, ...columns(now)], jobs, { kind: "jobs", narrow: 900 });

const columns = (now) => [
  {
    name: "Job",
    kind: "lead wide",
    cell: (job) => [
      h("a.name", { href: jobLink(job.id) }, job.task, h("span.id", ` #${job.id}`)),
      job.arguments !== "{}" && foldable(job, "arguments", "mono", "Large arguments"),
      job.error && foldable(job, "error", "problem"),
      job.group && note(`Group ${job.group}`),
      job.waiting_for && note(`Waits for ${job.waiting_for}`),
    ],
  },
  {
    name: "State",
    cell: (job) => [
      badge(job.state),
      job.stuck ? h("div.note.problem", "stuck") : job.stopping && note("asked to stop"),
      job.state === "delayed" && !job.waiting_for && note("due ", time(job.run_at, now)),
      isUnderWay(job) && note(progressBar(job.progress)),
    ],
  },
  { name: "Attempts", cell: (job) => `${job.attempt} of ${job.max_attempts}` },
  { name: "Enqueued", cell: (job) => time(job.enqueued_at, now) },
  { name: "Started", cell: (job) => job.started_at && time(job.started_at, now) },
  { name: "Took", kind: "figure", cell: (job) => took(job, now) },
];

/** One line of a job's `field`, which unfolds to all of it. */
function foldable(job, field, style, otherwise) {
  const key = JSON.stringify([job.id, field, job[field]]);
  async function ontoggle({ target }) {
    if (!target.open) return;
    unfolded.set(key, (await waitFor(get(`api/jobs/${job.id}`)))?.[field]);
    redraw();
  }
  const whole = unfolded.get(key);
  return h(
    "details.more",
    // A new error folds the old one away.
    { "data-key": key, ontoggle },
    h(`summary.note.clipped.${style}`, job[field] ?? otherwise),
    whole && h(`pre.${style}`, { tabindex: 0 }, whole),
  );
}

/** How long its latest attempt ran, or has run so far. */
export function took({ state, started_at, took }, now) {
  const seconds = state === "running" ? Math.max(0, secondsBetween(started_at, now)) : took;
  return seconds !== null && duration(seconds);
}

export const isUnderWay = (job) => job.progress !== null && job.state !== "done";
