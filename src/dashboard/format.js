// Numbers as people read them.

const compact = new Intl.NumberFormat("en", {notation: "compact", maximumSignificantDigits: 3});
export const NOTHING = "–";

// From how many seconds each is used, and its size.
const UNITS = [[172800, 86400, "d"], [3600, 3600, "h"], [120, 60, "min"], [1, 1, "s"],
               [0, 0.001, "ms"]];

export const sum = counts => Object.values(counts).reduce((a, b) => a + b, 0);

export const count = n => n < 100000 ? Math.round(n).toLocaleString("en") : compact.format(n);

export const counted = (n, one, many = `${one}s`) => `${count(n)} ${n === 1 ? one : many}`;

export function rate(perSecond) {
  if (!Number.isFinite(perSecond)) return NOTHING;
  return perSecond > 0 && perSecond < 10 ? Math.max(perSecond, 0.1).toFixed(1) : count(perSecond);
}

// 100% means all, and 0% none.
export function percent(part, whole) {
  if (!(whole > 0)) return NOTHING;
  const tenths = Math.floor(1000 * Math.min(part / whole, 1));
  return tenths === 0 && part > 0 ? "<0.1%" : `${tenths / 10}%`;
}

export function duration(seconds) {
  if (!Number.isFinite(seconds)) return NOTHING;
  const [, size, unit] = UNITS.find(([from]) => seconds >= from) ?? UNITS.at(-1);
  const amount = seconds / size;
  return `${Number(amount.toFixed(amount < 10 ? 1 : 0))} ${unit}`;
}

export const wholeSeconds = seconds =>
  seconds < 120 ? `${Math.round(seconds)} s` : duration(seconds);

// Times are seconds since 1970, and are shown in the reader's zone.

const timeFormat = options => new Intl.DateTimeFormat("en-GB", options);
const toMinute = timeFormat({timeStyle: "short"});
const toSecond = timeFormat({timeStyle: "medium"});
const toDay = timeFormat({day: "numeric", month: "short"});

export const clockMinute = time => toMinute.format(1000 * time);

export const clock = time => toSecond.format(1000 * time);

// With the date, unless that is today.
export function moment(time, now) {
  const day = toDay.format(1000 * time);
  return day === toDay.format(1000 * now) ? clock(time) : `${day}, ${clock(time)}`;
}

export const parseTime = text => text === null ? null : Date.parse(text) / 1000;
