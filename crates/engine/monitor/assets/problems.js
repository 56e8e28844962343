// Recent errors and dead letters.

import { html } from "./dom.js";
import { bytes, clock, count } from "./format.js";

/** Enough to recognise an event. `tailrace dead-letters show` prints all of it. */
const SHOWN_CHARS = 2000;

/** @param {Logged[]} logged */
export function errors(logged) {
  if (logged.length === 0) return [html("li.quiet", {}, "None since the agent started.")];
  return logged.map(({ level, component, message, count: times, unix_millis: time }) => {
    const badge = level === "error" ? html("span.badge.bad", {}, "error") : html("span.badge.warn", {}, "warning");
    const when = `${times > 1 ? `${count(times)} times, last ` : ""}${clock(time)}`;
    return html("li", {}, heading(badge, component || "agent", when), html("p.message", {}, message));
  });
}

/** @param {DeadLetters[]} groups */
export function deadLetters(groups) {
  if (groups.length === 0) return [html("li.quiet", {}, "None are held.")];
  return groups.map(({ sink, source, reason, count: held, unix_millis: time }) => {
    const badge = html("span.badge.warn", {}, count(held));
    const rejecter = source ? `source ${source}` : `sink ${sink}`;
    return html("li", {}, heading(badge, rejecter, `last ${clock(time)}`), html("p.message", {}, reason));
  });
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
