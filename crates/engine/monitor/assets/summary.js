// The top of the page: the verdict, the diagnoses and the totals.

import { breakable, html } from "./dom.js";
import { capital, count, counted, span, sum } from "./format.js";

/** @typedef {{ tone: "good" | "warn" | "bad" | "idle", headline: string, detail: string }} Verdict */

/**
 * Whether a condition stops events, and does not just slow them.
 * @param {Diagnosis} diagnosis
 */
export function isUrgent({ condition }) {
  return condition === "imbalance" || condition.startsWith("failing");
}

/**
 * The answer to "did I lose anything, is anything doubled, is it keeping up?".
 * @param {Snapshot} snapshot
 * @returns {Verdict}
 */
export function verdict({ state, balanced, sources, channels, sinks, diagnoses }) {
  if (state !== "running") return { tone: "idle", headline: `The agent is ${state}`, detail: "" };
  if (!balanced) return { tone: "bad", headline: "The ledger does not add up", detail: "The ledger below shows where." };
  const ends = [...Object.values(sources), ...Object.values(sinks)];
  const all = (/** @type {(channel: Channel) => number} */ pick) => sum(Object.values(channels).map(pick));
  const hasLost = all((channel) => channel.lost + sum(Object.values(channel.lost_in_broker))) + sum(ends.flatMap((end) => Object.values(end.lost))) > 0;
  const mayHaveLost = sum(ends.flatMap((end) => Object.values(end.possibly_lost))) > 0;
  const [forgotten, repeats] = [all((channel) => channel.forgotten), all((channel) => channel.possible_repeats)];
  const doubts = [
    hasLost && "The ledger below says what was lost.",
    mayHaveLost && "The ledger below says what may be lost.",
    forgotten > 0 && `Restarts emptied ${counted(forgotten, "event")} from memory.`,
    repeats > 0 && `${counted(repeats, "event")} may have been delivered twice.`,
  ].filter(Boolean);
  const detail = doubts.join(" ") || "No event is known to be lost or doubled.";
  if (diagnoses.length > 0) {
    const problems = `${counted(diagnoses.length, "problem")} ${diagnoses.length > 1 ? "need" : "needs"} attention`;
    return { tone: diagnoses.some(isUrgent) ? "bad" : "warn", headline: problems, detail };
  }
  const headline = hasLost ? "There are known losses" : "Every event is accounted for";
  return { tone: doubts.length > 0 ? "warn" : "good", headline, detail };
}

/** @param {Snapshot} snapshot */
export function about({ started_unix_millis: started, unix_millis: now, version }) {
  return `${started === null ? "" : `up ${span(Math.max(1, Math.round((now - started) / 1000)))} · `}version ${version}`;
}

/** @param {Diagnosis} diagnosis */
export function diagnosisCard(diagnosis) {
  const title = capital(diagnosis.condition.replaceAll("_", " "));
  return html(
    `article.diagnosis.${isUrgent(diagnosis) ? "bad" : "warn"}`,
    {},
    html("h2.title", {}, `${title} `, html("span.quiet", {}, ...breakable(diagnosis.component))),
    html("p", {}, capital(diagnosis.finding)),
    html("p", {}, html("b", {}, "What to do: "), diagnosis.advice),
  );
}

/** @param {Snapshot} snapshot */
export function totals(snapshot) {
  const [sources, channels] = [Object.values(snapshot.sources), Object.values(snapshot.channels)];
  const sinks = Object.entries(snapshot.sinks).flatMap(([name, sink]) => (isWriter(name) ? [] : [sink]));
  const oldest = Math.max(0, ...channels.map((channel) => channel.oldest_seconds ?? 0));
  const dropped = sum([...sources, ...channels].flatMap((part) => Object.values(part.dropped)));
  const [accepted, delivered] = [sum(sources.map((of) => of.accepted)), sum(sinks.map((of) => of.delivered))];
  return [
    total("Accepted", sum(sources.map((source) => source.rate)), "/s", `${count(accepted)} in all`),
    total("Delivered", sum(sinks.map((sink) => sink.rate)), "/s", `${count(delivered)} in all`),
    total("Queued", sum(channels.map((of) => of.queued)), "", oldest > 0 ? `oldest ${span(oldest)}` : "no wait"),
    total("Dead letters", sum(snapshot.dead_letters.map((of) => of.count)), "", `${count(dropped)} dropped by rules`),
  ];
}

/**
 * Whether a sink only carries a shared channel's events to its broker.
 * @param {string} name
 */
export function isWriter(name) {
  return name.endsWith(".writer");
}

/**
 * @param {string} label
 * @param {number} value
 * @param {string} unit
 * @param {string} note
 */
function total(label, value, unit, note) {
  const figure = html("dd.figure", {}, count(value), unit && html("small", {}, unit));
  return html("div.panel", {}, html("dt", {}, label), figure, html("dd.quiet", {}, note));
}
