// The top of the page: the agent's verdict, its facts and the totals.

import { breakable, html } from "./dom.js";
import { capital, count, span, sum } from "./format.js";
import { ids, isWriter } from "./paths.js";

/** @typedef {{ tone: string, headline: string, detail: string, spoken?: string }} Banner */

/** @type {Record<Level, string>} */
export const TONES = { loss: "bad", possible_loss: "bad", problem: "bad", attention: "warn", ok: "good" };

/**
 * The agent's own verdict. The page judges nothing itself.
 * @param {Snapshot} snapshot
 * @returns {Banner}
 */
export function banner({ state, verdict: { level, headline, facts } }) {
  const others = facts.filter((fact) => fact.level !== "ok").length - 1;
  const notes = [state !== "running" && `The agent is ${state}.`, others > 0 && `${count(others)} more below.`];
  const tone = level === "ok" && state !== "running" ? "idle" : TONES[level];
  // A headline's figures change every second, and a screen reader would never finish.
  const spoken = level === "ok" ? headline : `${title(facts[0])} ${facts[0].component}`;
  return { tone, headline: capital(headline), detail: notes.filter(Boolean).join(" "), spoken };
}

/**
 * What a fact is about, in a word or two.
 * @param {Fact} fact
 */
export function title({ kind }) {
  return kind === "skipped_optional" ? "skipped an optional channel" : kind.replaceAll("_", " ");
}

/** @param {Snapshot} snapshot */
export function about({ started_unix_millis: started, unix_millis: now, version }) {
  return `${started === null ? "" : `up ${span(Math.max(1, Math.round((now - started) / 1000)))} · `}version ${version}`;
}

/**
 * A card for each fact. The banner has the words of the first, so its card adds only what to do.
 * @param {Snapshot} snapshot
 */
export function factCards(snapshot) {
  const [{ facts, headline }, present] = [snapshot.verdict, ids(snapshot)];
  return facts.map((fact, index) => {
    const { level, component, text, advice } = fact;
    const stop = fact.kind === "failing" ? stopOf(snapshot, component) : undefined;
    const name = breakable(component);
    const who = present.includes(component) ? html("button.link", { type: "button", "data-id": component }, ...name) : html("span.quiet", {}, ...name);
    return html(
      `li.fact.${level === "ok" ? "idle" : TONES[level]}`,
      {},
      html("h2.title", {}, `${stop ? "Stopped" : capital(title(fact))} `, who),
      !(index === 0 && headline.includes(text)) && html("p", {}, text),
      stop && html("p.message", {}, stop.message),
      advice && html("p", {}, html("b", {}, "What to do: "), ...withCode(advice)),
    );
  });
}

/**
 * Why a component has stopped, if it has.
 * @param {Snapshot} snapshot
 * @param {string} id
 */
export function stopOf({ stopped }, id) {
  return stopped.find(({ component }) => component === id);
}

/**
 * Sets what stands between backticks as code.
 * @param {string} text
 */
export function withCode(text) {
  return text.split("`").map((part, index) => (index % 2 === 1 ? html("code", {}, part) : part));
}

/** @param {Snapshot} snapshot */
export function totals(snapshot) {
  const [sources, channels] = [Object.values(snapshot.sources), Object.values(snapshot.channels)];
  const sinks = Object.entries(snapshot.sinks).flatMap(([name, sink]) => (isWriter(name) ? [] : [sink]));
  const oldest = Math.max(0, ...channels.map((channel) => channel.oldest_seconds ?? 0));
  const behind = sum(channels.map((channel) => channel.lag_events ?? 0));
  const dropped = sum([...sources, ...sinks].flatMap((part) => Object.values(part.dropped)));
  const skipped = sum(sources.flatMap((source) => Object.values(source.skipped)));
  const rejected = sum(Object.values(snapshot.sinks).map((sink) => sink.rejected_rate));
  return [
    total("Accepted", sum(sources.map((source) => source.rate)), "/s", [
      `${count(sum(sources.map((source) => source.accepted)))} in all`,
      dropped > 0 && `${count(dropped)} dropped by rules`,
      skipped > 0 && `${count(skipped)} skipped an optional channel`,
    ]),
    total("Delivered", sum(sinks.map((sink) => sink.rate)), "/s", [`${count(sum(sinks.map((sink) => sink.delivered)))} in all`]),
    total("Queued", sum(channels.map((channel) => channel.queued)) + behind, "", [
      oldest > 0 ? `oldest ${span(oldest)}` : behind === 0 && "no wait",
      behind > 0 && `${count(behind)} in Kafka`,
    ]),
    total("Dead letters", held(snapshot), "", [rejected > 0 ? `sinks reject ${count(rejected)}/s` : "held now"]),
  ];
}

/**
 * How many dead letters the agent holds. The groups by reason come from the disk, and may be behind.
 * @param {Snapshot} snapshot
 */
export function held(snapshot) {
  return sum(Object.values(snapshot.channels).map((channel) => channel.dead_letters));
}

/**
 * @param {string} label
 * @param {number} value
 * @param {string} unit
 * @param {(string | false)[]} notes
 */
function total(label, value, unit, notes) {
  const figure = html("dd.figure", {}, count(value), unit && html("small", {}, unit));
  return html("div.panel", {}, html("dt", {}, label), figure, html("dd.quiet", {}, notes.filter(Boolean).join(" · ")));
}
