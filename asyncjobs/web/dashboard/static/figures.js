// Sums over tasks, and their recent past for the charts.

export const UNFINISHED = ["queued", "delayed", "running"];
export const STATES = [...UNFINISHED, "done", "failed", "cancelled"];

const LONGEST_WINDOW = 600;
// Rates are averaged over this many seconds, since jobs end in batches.
const SMOOTHING = 3;
const KEY = `asyncjobs samples ${location.pathname}`;

let samples = JSON.parse(sessionStorage.getItem(KEY) ?? "[]");
addEventListener("pagehide", () => sessionStorage.setItem(KEY, JSON.stringify(samples)));

const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);

export const count = (tasks, states) =>
  sum(tasks, (task) => sum(states, (state) => task.counts[state]));

export const recentSamples = () => samples;

/** Add an overview to the charts, unless it is one that they have. */
export function record({ now, tasks }) {
  const at = Date.parse(now) / 1000;
  if (samples.at(-1)?.at === at) return;
  samples = samples.filter((sample) => sample.at < at && sample.at >= at - LONGEST_WINDOW);
  const ended = sum(tasks, ({ totals }) => totals.done + totals.failed + totals.cancelled);
  const totals = {
    enqueued: ended + count(tasks, UNFINISHED),
    finished: ended,
    failed: sum(tasks, (task) => task.totals.failed),
  };
  const before = samples.findLast((sample) => sample.at <= at - SMOOTHING) ?? samples[0];
  const rates = Object.keys(before ? totals : {}).map((name) => [
    name,
    // Purging waiting jobs lowers a total.
    Math.max(0, totals[name] - before.totals[name]) / (at - before.at),
  ]);
  samples.push({
    at,
    totals,
    ...Object.fromEntries(rates),
    queued: count(tasks, ["queued"]),
    oldest: Math.max(0, ...tasks.map((task) => task.oldest_queued)),
  });
}
