// The overview's charts: of the stored statistics, or live from this tab's own samples.

import { chart, roundUpTime } from "./chart.js";
import { recentSamples } from "./figures.js";
import { compact, duration, number } from "./format.js";
import { PERIODS } from "./periods.js";

const SHORTEST_LIVE_SPAN = 30;
const COUNTS = { value: number, tick: compact };
const TIMES = { value: duration, round: roundUpTime };

const series = (tone, label, key = tone) => [tone, label, (sample) => sample[key]];

const timing = (title, key) => ({
  title,
  series: [
    ["running", "Median", (sample) => sample[key]?.p50],
    ["delayed", "95th percentile", (sample) => sample[key]?.p95],
  ],
  ...TIMES,
});

export function storedCharts(period, stats) {
  const { since, interval, per } = PERIODS[period];
  const samples = (stats?.intervals ?? []).map((each) => ({
    ...each,
    at: Date.parse(each.start) / 1000,
  }));
  const format = new Intl.DateTimeFormat(undefined, {
    ...(["week", "month"].includes(period) && { month: "short", day: "numeric" }),
    ...(period === "day" && { weekday: "short" }),
    hour: "numeric",
    minute: "2-digit",
  });
  const data = {
    samples,
    span: Math.max(interval, samples.at(-1)?.at - samples[0]?.at || since),
    summary: stats?.total,
    caption: `last ${period}`,
    name: (at) => format.format(at * 1000),
    isOpen: true,
  };
  const jobs = [
    series("enqueued", "Enqueued"),
    series("done", "Done"),
    series("delayed", "Errors", "errors"),
    series("failed", "Failed"),
  ];
  const backlog = Math.max(0, ...samples.map((each) => each.backlog));
  return [
    chart(
      { title: `Jobs per ${per}`, series: jobs, ...COUNTS },
      { ...data, caption: `total, last ${period}` },
    ),
    chart(
      { title: "Backlog", series: [series("queued", "Queued jobs", "backlog")], ...COUNTS },
      { ...data, summary: stats && { backlog }, caption: `highest, last ${period}` },
    ),
    chart(timing("Wait", "wait"), data),
    chart(timing("Duration", "duration"), data),
  ];
}

const LIVE = [
  {
    title: "Jobs per second",
    series: [
      series("enqueued", "Enqueued"),
      series("finished", "Finished"),
      series("failed", "Failed"),
    ],
    value: (rate) => number(rate < 100 ? rate : Math.round(rate)),
    tick: compact,
  },
  { title: "Backlog", series: [series("queued", "Queued jobs")], ...COUNTS },
  { title: "Oldest job", series: [series("oldest", "Has waited")], ...TIMES },
];

export function liveCharts() {
  const samples = recentSamples();
  const summary = samples.at(-1);
  const data = {
    samples,
    span: Math.max(SHORTEST_LIVE_SPAN, summary.at - samples[0].at),
    summary,
    caption: "now",
    name: (at) => new Date(at * 1000).toLocaleTimeString(),
  };
  return LIVE.map((each) => chart(each, data));
}
