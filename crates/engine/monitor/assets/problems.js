// Recent errors and dead letters.

import { html } from "./dom.js";
import { bytes, clock, count, counted, span, sum } from "./format.js";
import { held, withCode } from "./summary.js";

/** Enough to recognise an event. `tailrace dead-letters show` prints all of it. */
const SHOWN_CHARS = 2000;

/**
 * The latest first, but those whose failure has ended after the others.
 * @param {Snapshot} snapshot
 */
export function errors({ errors: logged, unix_millis: now }) {
  if (logged.length === 0) return [html("li.quiet", {}, "None since the agent started.")];
  const isOver = (/** @type {Logged} */ row) => Number(row.recovered_unix_millis !== null);
  return [...logged].sort((a, b) => isOver(a) - isOver(b)).map((row) => {
    const { level, component, message, count: times, unix_millis: time, recovered_unix_millis: recovered } = row;
    const last = `${times > 1 ? `${count(times)} times, last ` : ""}${clock(time)}`;
    if (recovered !== null) {
      const badge = html("span.badge.good", {}, "recovered");
      return html("li", {}, heading(badge, component, `${last}, ended ${ago(now, recovered)}`), html("p.message.quiet", {}, message));
    }
    const badge = level === "error" ? html("span.badge.bad", {}, "error") : html("span.badge.warn", {}, "warning");
    return html("li", {}, heading(badge, component || "agent", `${last}, ${ago(now, time)}`), html("p.message", {}, message));
  });
}

/** @type {(now: number, then: number) => string} */
function ago(now, then) {
  return `${span(Math.max(1, Math.round((now - then) / 1000)))} ago`;
}

/** @param {Snapshot} snapshot */
export function deadLetters(snapshot) {
  const groups = snapshot.dead_letters;
  const ungrouped = held(snapshot) - sum(groups.map((group) => group.count));
  if (groups.length === 0 && ungrouped <= 0) return [html("li.quiet", {}, "None are held.")];
  const rows = groups.map(({ sink, source, reason, count: letters, unix_millis: time }) => {
    const badge = html("span.badge.warn", {}, count(letters));
    const rejecter = source ? `source ${source}` : `sink ${sink}`;
    return html("li", {}, heading(badge, rejecter, `last ${clock(time)}`), html("p.message", {}, reason));
  });
  return [...rows, ungrouped > 0 && html("li.quiet", {}, `${count(ungrouped)} more, not yet grouped by reason.`)];
}

/**
 * Says how much of the store a list of contents has.
 * @param {number} shown
 * @param {number} all
 */
export function extent(shown, all) {
  if (shown >= all) return [`${counted(shown, "dead letters")}, the oldest first.`];
  return withCode(`${count(shown)} of ${count(all)} dead letters: the oldest of each channel. \`tailrace dead-letters show\` prints them all.`);
}

/** @param {Sampled[]} letters */
export function contents(letters) {
  return letters.map(({ component, reason, headers, body, body_bytes: size, unix_millis: time }) => {
    const pairs = Object.entries(headers).map(([name, value]) => `${name}=${value}`);
    return html(
      "li",
      {},
      heading(null, component, `${bytes(size)}, ${clock(time)}`),
      html("p.message", {}, reason),
      pairs.length > 0 && html("p.message.quiet", {}, cut(pairs.join("  "))),
      html("pre", {}, cut(body)),
    );
  });
}

/** @param {string} text */
function cut(text) {
  return text.length > SHOWN_CHARS ? `${text.slice(0, SHOWN_CHARS)}…` : text;
}

/** @type {(badge: Element | null, who: string, when: string) => Element} */
function heading(badge, who, when) {
  return html("p.heading", {}, badge, html("b", {}, who), html("span.quiet", {}, when));
}
