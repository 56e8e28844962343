// The topology. Components are buttons in three columns, and the edges are drawn between them afterwards.

import { breakable, html, svg } from "./dom.js";
import { bytes, count, fitted, percent, short, span, sum } from "./format.js";
import { edges, hasTopic, isWriter, traced } from "./paths.js";
import { stopOf, title as factTitle, TONES } from "./summary.js";

/** @typedef {{ name: string, kind: string, rate: number, facts: (string | false)[], wiring: string, failing?: number | null, rejecting?: string | false, isStopped?: boolean, channel?: Channel }} Card */

/**
 * The three columns. Sources and sinks follow the order of their channels, so that few edges cross.
 * @param {Snapshot} snapshot
 * @param {string} chosen
 */
export function columns(snapshot, chosen) {
  const order = Object.keys(snapshot.channels);
  const place = (/** @type {string[]} */ names) => sum(names.map((name) => order.indexOf(name))) / names.length;
  const sources = Object.entries(snapshot.sources).filter(([, source]) => !source.removed);
  sources.sort(([, a], [, b]) => place(Object.keys(a.channels)) - place(Object.keys(b.channels)));
  const sinks = Object.entries(snapshot.sinks).filter(([, sink]) => !sink.removed);
  sinks.sort(([, a], [, b]) => place([a.channel]) - place([b.channel]));
  const isTraced = traced(snapshot, chosen);
  /** @type {(role: string, title: string, cards: Card[]) => Element} */
  const column = (role, title, cards) => {
    const items = cards.map((card) => {
      const id = `${role} ${card.name}`;
      const worst = snapshot.verdict.facts.find(({ component, level }) => component === id && level !== "ok");
      return html(`li.${isTraced(id) ? "" : "aside"}`, {}, button(id, { ...card, isStopped: Boolean(stopOf(snapshot, id)) }, id === chosen, worst));
    });
    const list = html("ul", {}, ...(items.length > 0 ? items : [html("li.none", {}, "None")]));
    return html("div.column", {}, html("h3", {}, title), list);
  };
  return [
    column("source", "Sources", sources.map(sourceCard)),
    column("channel", "Channels", order.map((name) => channelCard(snapshot, name))),
    column("sink", "Sinks", sinks.map(sinkCard)),
  ];
}

/** @type {(entry: [string, Source]) => Card} */
function sourceCard([name, source]) {
  const facts = [
    source.interceptors.length > 0 && `via ${source.interceptors.join(", ")}`,
    !!source.lag_bytes && `${bytes(source.lag_bytes)} unread`,
    !!source.lag_events && `${short(source.lag_events)} unread`,
    ...Object.entries(source.skipped).map(([channel, events]) => `${short(events)} skipped ${channel}`),
  ];
  const wiring = `to ${Object.keys(source.channels).join(", ")}`;
  return { name, kind: source.kind, rate: source.rate, facts, wiring, failing: source.failing_seconds };
}

/** @type {(snapshot: Snapshot, name: string) => Card} */
function channelCard(snapshot, name) {
  const channel = snapshot.channels[name];
  const isShared = hasTopic(snapshot, name);
  const hasLimit = channel.capacity < Number.MAX_SAFE_INTEGER;
  const skipped = sum(Object.values(snapshot.sources).map((source) => source.skipped[name] ?? 0));
  const facts = [
    channel.lag_events !== null && `${short(channel.lag_events)} behind the topic`,
    `${short(channel.queued)} ${isShared ? "on the way to the topic" : "queued"}`,
    channel.full ? "full" : hasLimit && `${percent(channel.fill)} used`,
    hasLimit && `${isShared ? "journal " : ""}capacity ${short(channel.capacity)}`,
    !!channel.full_in_seconds && `full in ${span(channel.full_in_seconds)}`,
    skipped > 0 && `${short(skipped)} skipped it`,
  ];
  return { name, kind: channel.kind, rate: channel.rate_in, facts, wiring: "", channel };
}

/** @type {(entry: [string, Sink]) => Card} */
function sinkCard([name, sink]) {
  const rejects = sink.rejected_rate > 0 && `rejects ${count(sink.rejected_rate)}/s`;
  const isMostlyRejecting = sink.rejected_rate > sink.rate;
  const results = sink.counts.results_delivered ?? 0;
  const facts = [
    isWriter(name) && "writes to the topic",
    !isMostlyRejecting && rejects,
    sink.failing_seconds === null && `${percent(sink.busy)} busy`,
    sink.commit_seconds !== null && `commit ${span(sink.commit_seconds)}`,
    sink.merged > 0 && `${short(results)} ${fitted(results, "results")}`,
    sink.group !== null && `group ${sink.group}`,
  ];
  const wiring = `from ${sink.channel}`;
  return { name, kind: sink.kind, rate: sink.rate, facts, wiring, failing: sink.failing_seconds, rejecting: isMostlyRejecting && rejects };
}

/**
 * @param {string} id
 * @param {Card} card
 * @param {boolean} isChosen
 * @param {Fact} [worst] what the verdict says of it
 */
function button(id, { name, kind, rate, facts, wiring, failing = null, rejecting, isStopped, channel }, isChosen, worst) {
  const trouble = (isStopped && "stopped") || (failing !== null && `failing for ${span(failing)}`) || rejecting;
  const alarm = trouble || (worst && factTitle(worst));
  const tone = trouble ? "bad" : worst ? TONES[worst.level] : "";
  const phrases = facts.filter(Boolean).flatMap((fact, index) => [index > 0 && " · ", html("span", {}, fact)]);
  return html(
    `button.node.${tone}`,
    { type: "button", "data-id": id, "aria-pressed": isChosen },
    html("span.name", {}, html("b", {}, ...breakable(name)), " ", html("span.kind", {}, kind)),
    html("span.rate", {}, count(rate), html("small", {}, "/s")),
    channel && gauge(channel),
    html("span.facts", {}, alarm && html("b.alarm", {}, `${alarm} `), ...phrases),
    wiring && html("span.wiring", {}, ...breakable(wiring)),
  );
}

/** @param {Channel} channel */
function gauge({ fill, full }) {
  const tone = full ? "bad" : fill >= 0.6 ? "warn" : "calm";
  const width = `${fill > 0 ? Math.max(1.5, fill * 100).toFixed(1) : 0}%`;
  return svg(`svg.gauge.${tone}`, { "aria-hidden": true }, svg("rect", { width, height: "100%", rx: 3 }));
}

/**
 * The edges between the buttons as they are laid out now, wider for more events.
 * @param {Snapshot} snapshot
 * @param {string} chosen
 * @param {HTMLElement} graph
 */
export function curves(snapshot, chosen, graph) {
  const frame = graph.getBoundingClientRect();
  const buttons = [...graph.querySelectorAll("button")];
  const boxes = new Map(buttons.map((node) => [node.dataset.id, node.getBoundingClientRect()]));
  const channels = Object.keys(snapshot.channels).map((name) => `channel ${name}`);
  const all = edges(snapshot);
  const most = Math.max(1, ...all.map((edge) => edge.rate));
  const isTraced = traced(snapshot, chosen);
  return all.map(({ from, to, rate, isFailing }) => {
    const [start, end] = [boxes.get(from), boxes.get(to)];
    // A narrow screen hides some buttons.
    if (!start?.width || !end?.width) return null;
    const [y1, y2] = [start, end].map((box) => box.top + box.height / 2 - frame.top);
    const isStacked = end.left < start.right;
    const isPut = from.startsWith("source");
    const lane = (channels.indexOf(isPut ? to : from) + 1) / channels.length;
    const d = isStacked
      ? bracket((isPut ? start.left : start.right) - frame.left, (isPut ? -1 : 1) * (4 + 20 * lane), y1, y2)
      : slope(start.right - frame.left, y1, end.left - frame.left, y2);
    const state = isFailing ? "failing" : rate > 0 ? "moving" : "still";
    const width = 1.5 + (isStacked ? 2 : 7) * Math.sqrt(rate / most);
    return svg(`path.${state}.${isTraced(from) && isTraced(to) ? "" : "aside"}`, { d, "stroke-width": width.toFixed(1) });
  });
}

/** @type {(x1: number, y1: number, x2: number, y2: number) => string} */
function slope(x1, y1, x2, y2) {
  const middle = (x1 + x2) / 2;
  return `M${x1} ${y1}C${middle} ${y1} ${middle} ${y2} ${x2} ${y2}`;
}

/**
 * Joins two buttons of a narrow screen through a margin, in which each channel has a lane.
 * @type {(x: number, reach: number, y1: number, y2: number) => string}
 */
function bracket(x, reach, y1, y2) {
  return `M${x} ${y1}q${reach} 0 ${reach} 14V${y2 - 14}q0 14 ${-reach} 14`;
}
