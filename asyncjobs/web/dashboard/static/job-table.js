// A list of jobs.

import { get } from "./api.js";
import { waitFor } from "./dialog.js";
import { h } from "./dom.js";
import { redraw } from "./live.js";
import { badge, note, progressBar, time } from "./parts.js";
import { jobLink } from "./routes.js";
import { table } from "./table.js";

// A list has only the start of long texts. These are the whole jobs of the rows that are unfolded.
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
      job.waiting_for && note(`Waits for ${job.waiting_for}`),
    ],
  },
  {
    name: "State",
    cell: (job) => [
      badge(job.state),
      job.stuck ? h("div.note.problem", "stuck") : job.stopping && note("asked to stop"),
      isUnderWay(job) && note(progressBar(job.progress)),
    ],
  },
  { name: "Attempts", cell: (job) => `${job.attempt} of ${job.max_attempts}` },
  { name: "Enqueued", cell: (job) => time(job.enqueued_at, now) },
  { name: "Due", cell: (job) => isWaitingToStart(job) && time(job.run_at, now) },
];

/** One line of a job's `field`, which unfolds to all of it. */
function foldable(job, field, style, otherwise) {
  async function ontoggle({ target }) {
    if (!target.open) return;
    unfolded.set(job.id, await waitFor(get(`api/jobs/${job.id}`)));
    redraw();
  }
  const whole = unfolded.get(job.id)?.[field];
  return h(
    "details.more",
    { "data-key": field, ontoggle },
    h(`summary.note.clipped.${style}`, job[field] ?? otherwise),
    whole && h(`pre.${style}`, { tabindex: 0 }, whole),
  );
}

export const isUnderWay = (job) => job.progress !== null && job.state !== "done";

export const isWaitingToStart = (job) =>
  ["queued", "delayed"].includes(job.state) && !job.waiting_for;
