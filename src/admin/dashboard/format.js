// Numbers as people read them.

const compact = new Intl.NumberFormat("en", {notation: "compact", maximumSignificantDigits: 3});
const NOTHING = "–";

export const sum = counts => Object.values(counts).reduce((a, b) => a + b, 0);

export const count = n => n < 100000 ? Math.round(n).toLocaleString("en") : compact.format(n);

export const counted = (n, one, many = `${one}s`) => `${count(n)} ${n === 1 ? one : many}`;

export const limit = n => n === null ? "off" : count(n);

export function rate(perSecond) {
  if (!Number.isFinite(perSecond)) return NOTHING;
  return perSecond > 0 && perSecond < 10 ? perSecond.toFixed(1) : count(perSecond);
}

// Rounds down, so that 100% means all.
export const percent = (part, whole) =>
  whole > 0 ? `${Math.floor(1000 * Math.min(part / whole, 1)) / 10}%` : NOTHING;

export function duration(seconds) {
  if (!Number.isFinite(seconds)) return NOTHING;
  const units = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];
  const [size, unit] = units.find(([size]) => seconds >= 2 * size) ?? [0.001, "ms"];
  const amount = seconds / size;
  return `${Number(amount.toFixed(amount < 10 ? 1 : 0))} ${unit}`;
}
