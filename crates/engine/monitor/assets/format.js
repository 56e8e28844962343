// Numbers as people read them.

const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const SMALL = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 2 });
const SHORT = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

/**
 * `1,204,331`, or `0.25`.
 * @param {number} value
 */
export function count(value) {
  return Math.abs(value) < 10 ? SMALL.format(Math.round(value * 100) / 100) : WHOLE.format(value);
}

/**
 * `1.2M`.
 * @param {number} value
 */
export function short(value) {
  return SHORT.format(value);
}

/** @param {number} share from 0 to 1 */
export function percent(share) {
  return share > 0 && share < 0.01 ? "<1%" : `${Math.floor(share * 100)}%`;
}

/** @param {number} value */
export function bytes(value) {
  const power = Math.max(0, Math.min(4, Math.floor(Math.log2(value) / 10)));
  return `${count(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} seconds */
export function span(seconds) {
  if (seconds > 0 && seconds < 0.001) return "<1 ms";
  if (seconds > 0 && seconds < 1) return `${count(seconds * 1000)} ms`;
  if (seconds < 120) return `${count(seconds)} s`;
  if (seconds < 7200) return `${count(seconds / 60)} min`;
  return seconds < 172800 ? `${count(seconds / 3600)} h` : `${count(seconds / 86400)} days`;
}

/** @param {number} unixMillis */
export function clock(unixMillis) {
  return CLOCK.format(unixMillis);
}

/**
 * `1 event`, `2 events`.
 * @param {number} value
 * @param {string} plural
 */
export function counted(value, plural) {
  return `${count(value)} ${fitted(value, plural)}`;
}

/**
 * Words with a plural in them, as they read after this number: `lost file` after 1.
 * @param {number} value
 * @param {string} plural
 */
export function fitted(value, plural) {
  return value === 1 ? plural.replace(/\b(byte|event|file|letter|record|repeat|result)s\b|\b(loss)es\b/, "$1$2") : plural;
}

/**
 * A clause as the start of a sentence.
 * @param {string} text
 */
export function capital(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** @param {number[]} values */
export function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}
