// The stored statistics, over the periods that the reader can choose from.

import { get } from "./api.js";

export const STATS_PAUSE = 5000;

export const PERIODS = {
  hour: { since: 3600, interval: 60, per: "minute" },
  day: { since: 86400, interval: 600, per: "10 minutes" },
  week: { since: 7 * 86400, interval: 3600, per: "hour" },
  month: { since: 30 * 86400, interval: 4 * 3600, per: "4 hours" },
};

export const isPeriod = (name) => Object.hasOwn(PERIODS, name);

export function loadStats(period, task) {
  const { since, interval } = PERIODS[period];
  return get("api/stats", { task, since, interval });
}
