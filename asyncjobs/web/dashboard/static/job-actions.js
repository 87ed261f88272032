// Retrying and cancelling. Each request quotes the `as_of` of what the reader saw.

import { post } from "./api.js";
import { confirmThen, toast, waitHereFor } from "./dialog.js";
import { h } from "./dom.js";
import { UNFINISHED } from "./figures.js";
import { amount, number } from "./format.js";

// How many milliseconds longer to wait for the answer, for each job.
const TIME_PER_JOB = 2;
// Counting the matches of a search reads every one of them.
const TIME_TO_COUNT = 60_000;

export const RETRY = {
  verb: "Retry",
  past: "Retried",
  states: ["delayed", "done", "failed", "cancelled"],
  effect:
    "An ended job is queued again with fresh attempts, and may run its children again. " +
    "A delayed one stops waiting.",
  appliesTo: (job) => RETRY.states.includes(job.state) && !job.waiting_for,
};

export const CANCEL = {
  verb: "Cancel",
  past: "Cancelled",
  states: UNFINISHED,
  effect:
    "A waiting job will not run, nor will its children. " +
    "A running one is asked to stop, and a plain def may run on to its end.",
  appliesTo: (job) => CANCEL.states.includes(job.state) && (!job.stopping || job.stuck),
};

const pathOf = (action) => `api/jobs/${action.verb.toLowerCase()}`;

/** Change these jobs, if they are still as they were in the answer that had `as_of`. */
export function changeJobs(action, jobs, as_of, afterwards) {
  const ids = jobs.map((job) => job.id);
  const state = [...new Set(jobs.map((job) => job.state))];
  const what = jobs.length === 1 ? `job ${ids[0]}` : amount(jobs.length, "job");
  confirm(action, what, jobs.length, { ids, state, as_of }, afterwards);
}

/** Change the jobs that match `filter` now, and no later ones. `scope` describes the filter. */
export async function changeAll(action, filter, state, scope) {
  const counting = post(pathOf(action), { ...filter, dry_run: true }, TIME_TO_COUNT);
  const preview = await waitHereFor(counting);
  if (!preview) return;
  const { matching, as_of } = preview;
  if (!matching) return toast(`There is no ${state} job${scope} any more.`, "delayed");
  confirm(action, amount(matching, `${state} job`) + scope, matching, { ...filter, as_of });
}

function confirm(action, what, shown, selection, afterwards = () => {}) {
  const question = {
    title: `${action.verb} ${what}?`,
    content: h("p", action.effect),
    verb: `Yes, ${action.verb.toLowerCase()}`,
    danger: action === CANCEL,
  };
  confirmThen(question, async () => {
    const answer = await post(pathOf(action), selection, shown * TIME_PER_JOB);
    afterwards();
    return outcome(action, shown, answer);
  });
}

function outcome(action, shown, { changed, stopping = 0 }) {
  const left = shown - changed;
  const why = action === RETRY ? "changed meanwhile, or cannot be retried" : "changed meanwhile";
  return [
    changed > stopping && `${action.past} ${amount(changed - stopping, "job")}.`,
    stopping > 0 && `Asked ${amount(stopping, "running job")} to stop.`,
    !changed && "Nothing was changed.",
    left > 0 && `Left ${number(left)} alone that had ${why}.`,
  ]
    .filter(Boolean)
    .join(" ");
}
