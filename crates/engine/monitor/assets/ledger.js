// The ledger as one equation for each component, and each flow's guarantee.

import { breakable, html } from "./dom.js";
import { capital, count, fitted } from "./format.js";
import { hasTopic, isWriter } from "./paths.js";

/** A number, what it counts, and whether it is bad news. */
/** @typedef {[number, string, boolean?]} Term */

/** @type {Record<string, string>} */
const TONES = { "exactly-once": "good", "at-least-once": "warn", unknown: "warn", "may-lose": "bad" };

/**
 * @param {Snapshot} snapshot
 * @param {(id: string) => boolean} isShown
 */
export function ledger(snapshot, isShown) {
  const { sources, channels, sinks } = snapshot;
  return [
    ...Object.entries(sources).map(([name, source]) => isShown(`source ${name}`) && sourceRow(name, source)),
    ...Object.entries(channels).map(([name, channel]) => isShown(`channel ${name}`) && channelRow(name, channel, hasTopic(snapshot, name))),
    ...Object.entries(sinks).map(([name, sink]) => isShown(`sink ${name}`) && sinkRow(name, sink)),
  ];
}

/** @type {(name: string, source: Source) => Element} */
function sourceRow(name, source) {
  const left = side([source.accepted, "accepted"], [[source.replayed, "replayed"], ...named(source.added, "added by")]);
  const right = side([source.passed, "passed on"], [
    ...named(source.dropped, "dropped by"),
    [source.dead_lettered, "dead-lettered"],
    unexplained(source),
  ]);
  const beside = some([
    ...losses(source.lost),
    ...losses(source.possibly_lost),
    ...named(source.skipped, "skipped optional channel", true),
    things(source.ignored_repeats, "repeats ignored"),
  ]);
  return row(source.removed ? "removed source" : "source", name, [...terms(left, "", "+"), ...terms(right, "=", "+"), ...terms(beside, "·", "·")], source);
}

/** @type {(name: string, channel: Channel, isShared: boolean) => Element} */
function channelRow(name, channel, isShared) {
  const left = side([channel.accepted, "accepted"], [[channel.replayed, "replayed"]]);
  const right = side([channel.delivered, isShared ? "written to the topic" : "delivered"], [
    ...named(channel.dropped, "dropped by"),
    [channel.merged, "merged"],
    [channel.dead_lettered, "dead-lettered"],
    [channel.lost, "lost", true],
    [channel.forgotten, "forgotten in a restart", true],
    unexplained(channel),
  ]);
  right.splice(1, 0, [channel.queued, "queued"]);
  const beside = some([
    [channel.lag_events ?? 0, "behind the topic"],
    [channel.discarded, "discarded from the dead letters"],
    [channel.exported, "exported from the dead letters"],
    things(channel.possible_repeats, "possible repeats", true),
    ...losses(channel.lost_in_broker),
    ...losses(channel.possibly_lost),
    [channel.in_memory_only ? channel.queued : 0, "only in memory (persist = false)", true],
  ]);
  return row("channel", name, [...terms(left, "", "+"), ...terms(right, "=", "+"), ...terms(beside, "·", "·")], channel);
}

/** @type {(name: string, sink: Sink) => Element} */
function sinkRow(name, sink) {
  const all = side([sink.delivered, isWriter(name) ? "written to the topic" : "delivered"], [
    ...named(sink.dropped, "dropped by"),
    [sink.merged, "merged"],
    things(sink.counts.results_delivered ?? 0, "results delivered"),
    [sink.dead_lettered, "dead-lettered"],
    things(sink.counts.files ?? 0, "files"),
    things(sink.possible_repeats, "possible repeats", true),
    ...losses(sink.lost),
    ...losses(sink.possibly_lost),
  ]);
  return row(sink.removed ? "removed sink" : "sink", name, terms(all, "", "·"));
}

/** @type {(counts: Counts, verb: string, isBad?: boolean) => Term[]} */
function named(counts, verb, isBad = false) {
  return Object.entries(counts).map(([rule, value]) => [value, `${verb} ${rule}`, isBad]);
}

/** @type {(value: number, plural: string, isBad?: boolean) => Term} */
function things(value, plural, isBad = false) {
  return [value, fitted(value, plural), isBad];
}

/** @type {(lost: Counts) => Term[]} */
function losses(lost) {
  return Object.entries(lost).map(([what, value]) => things(value, what.replaceAll("_", " "), true));
}

/** @type {(part: { imbalance: number }) => Term} */
function unexplained({ imbalance }) {
  return [imbalance, "unexplained", true];
}

/** @type {(all: Term[]) => Term[]} */
function some(all) {
  return all.filter(([value]) => value !== 0);
}

/** @type {(main: Term, others: Term[]) => Term[]} */
function side(main, others) {
  return [main, ...some(others)];
}

/** @type {(all: Term[], firstSign: string, sign: string) => Element[]} */
function terms(all, firstSign, sign) {
  return all.map(([value, label, isBad], index) => {
    const before = index === 0 ? firstSign : sign;
    const figure = html("span", {}, html("b", {}, count(value)), " ", html("span.quiet", {}, label));
    return html(`span.term.${isBad ? "bad" : ""}`, {}, before && html("span.sign", {}, before), figure);
  });
}

/** @type {(role: string, name: string, all: Element[], part?: { imbalance: number }) => Element} */
function row(role, name, all, part) {
  const check = part && (part.imbalance === 0 ? html("span.badge.good", {}, "adds up") : html("span.badge.bad", {}, "off"));
  const who = html("p.who", {}, html("b", {}, ...breakable(name)), " ", html("span.quiet", {}, role));
  return html("li.account", {}, who, html("p.terms", {}, ...all), check);
}

/**
 * The flows, those with the same promise and reason together, the weakest first.
 * @param {Flow[]} flows
 * @param {(id: string) => boolean} isShown
 */
export function guarantees(flows, isShown) {
  const isWanted = (/** @type {Flow} */ { source, channel, sink }) =>
    Object.entries({ source, channel, sink }).every(([role, name]) => name === null || isShown(`${role} ${name}`));
  /** @type {Map<string, Flow[]>} */
  const groups = new Map();
  const strength = (/** @type {Flow} */ flow) => -Object.keys(TONES).indexOf(flow.guarantee);
  for (const flow of flows.filter(isWanted).sort((a, b) => strength(a) - strength(b))) {
    const key = `${flow.guarantee} ${flow.reason}`;
    groups.set(key, [...(groups.get(key) ?? []), flow]);
  }
  const path = (/** @type {Flow} */ { source, channel, sink }) =>
    html("li.path", {}, ...breakable([source, channel, sink].filter(Boolean).join(" → ")));
  return [...groups.values()].map((group) => {
    const { guarantee, reason } = group[0];
    const badge = html(`span.badge.${TONES[guarantee] ?? ""}`, {}, guarantee.replaceAll("-", " "));
    return html("li.promise", {}, badge, html("p.quiet", {}, `${capital(reason)}.`), html("ul", {}, ...group.map(path)));
  });
}
