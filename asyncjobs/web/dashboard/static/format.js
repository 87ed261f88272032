// Numbers and times as people read them.

const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
];
const short = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 1 });

export const compact = (value) => short.format(value);

export const amount = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export const capitalized = (word) => word[0].toUpperCase() + word.slice(1);

export function duration(seconds) {
  const [unit, size] = UNITS.find(([, size]) => seconds >= size * 2) ?? ["s", 1];
  if (seconds > 0 && seconds < 1) return `${Math.ceil(seconds * 1000)} ms`;
  return `${number(seconds / size < 10 ? seconds / size : Math.round(seconds / size))} ${unit}`;
}

/** A duration that someone has set, which must not be rounded. */
export function exactly(seconds) {
  const [unit, size] = UNITS.find(([, size]) => seconds % size === 0) ?? ["s", 1];
  return `${seconds / size} ${unit}`;
}

export const secondsBetween = (earlier, later) => (Date.parse(later) - Date.parse(earlier)) / 1000;

/** Measured against the store's clock, which the browser's may not agree with. */
export function relative(moment, now) {
  const seconds = Math.round(secondsBetween(moment, now));
  if (Math.abs(seconds) < 2) return "just now";
  return seconds > 0 ? `${duration(seconds)} ago` : `in ${duration(-seconds)}`;
}
