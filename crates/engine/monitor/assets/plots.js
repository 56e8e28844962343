// Plots of the last five minutes.

import { html, svg } from "./dom.js";
import { bytes, clock, count, short, span, sum } from "./format.js";
import { isMixed, isWriter, traced } from "./paths.js";

/** @typedef {{ label: string, values: number[] }} Line */
/** @typedef {{ title: string, lines: Line[], show: (value: number) => string, tick: (value: number) => string, units?: number[], scope?: string, note?: string }} Plot */

/** A young agent's plots start this wide, and grow with its history. */
const SHORTEST_MS = 30_000;
/** The size of the drawing, which is stretched to its box. */
const SIDE = 1000;

/**
 * @param {Snapshot} snapshot
 * @param {string} chosen the component to plot with its neighbours, or nothing for all
 * @param {number | null} pointer where the pointer is across a plot, from 0 to 1
 */
export function plots(snapshot, chosen, pointer) {
  const { history, sources } = snapshot;
  const times = history.unix_millis;
  const isTraced = traced(snapshot, chosen);
  /** @type {(role: string, series: Series, keep?: (name: string) => boolean) => number[][]} */
  const pick = (role, series, keep = () => true) =>
    Object.entries(series).flatMap(([name, values]) => (isTraced(`${role} ${name}`) && keep(name) ? [values] : []));
  /** @type {(label: string, all: number[][], join?: (values: number[]) => number) => Line} */
  const line = (label, all, join = sum) => ({ label, values: times.map((_, at) => join(all.map((of) => of[at] ?? 0))) });
  const longest = (/** @type {number[]} */ values) => Math.max(0, ...values);

  // A source may feed other channels too, so for a channel or a sink the input is what was put into that channel.
  const isBySource = !chosen || chosen.startsWith("source ");
  const input = isBySource ? line("accepted", pick("source", history.source_rate)) : line("put", pick("channel", history.channel_rate));
  const delivered = line("delivered", pick("sink", history.sink_rate, (name) => !isWriter(name) || chosen === `sink ${name}`));
  const rejected = line("rejected", pick("sink", history.sink_rejected_rate));
  const output = longest(rejected.values) > 0 ? [delivered, rejected] : [delivered];
  // Sinks count what they deliver, but not whose it was.
  const mixed = isMixed(snapshot, chosen);
  const scope = mixed ? "in its channels, from all sources" : undefined;
  const perSecond = { show: (/** @type {number} */ value) => `${count(value)}/s`, tick: short };
  const note = mixed ? "Deliveries are not counted by source. Choose a channel or a sink to see them." : undefined;
  const topics = pick("channel", history.channel_lag);
  const local = line(topics.length > 0 ? "in the agent" : "undelivered", pick("channel", history.channel_queued));
  const queued = topics.length > 0 ? [local, line("in Kafka", topics)] : [local];
  const oldest = line(topics.length > 0 ? "oldest in the agent" : "oldest event", pick("channel", history.channel_oldest), longest);
  /** @type {Plot[]} */
  const all = [
    { title: "Throughput", lines: mixed ? [input] : [input, ...output], ...perSecond, note },
    { title: "Queued", lines: queued, show: count, tick: short, scope },
    { title: "Lag", lines: [oldest], show: span, tick: span, units: [60, 3600, 86400], scope },
  ];
  const unreadBytes = pick("source", history.source_lag, (name) => sources[name]?.lag_events === null);
  const unreadEvents = pick("source", history.source_lag, (name) => typeof sources[name]?.lag_events === "number");
  /** @type {Plot[]} */
  const unread = [
    { title: "Unread files", lines: [line("input", unreadBytes)], show: bytes, tick: bytes, units: [2 ** 10, 2 ** 20, 2 ** 30] },
    { title: "Unread records", lines: [line("input", unreadEvents)], show: count, tick: short },
  ];
  all.push(...unread.filter((plot) => longest(plot.lines[0].values) > 0));
  return all.map((plot) => figure(plot, times, chosen, pointer));
}

/**
 * @param {Plot} plot
 * @param {number[]} times
 * @param {string} chosen
 * @param {number | null} pointer
 */
function figure({ title, lines, show, tick, units = [], scope, note }, times, chosen, pointer) {
  const end = times.at(-1) ?? 0;
  const width = Math.max(SHORTEST_MS, end - (times[0] ?? end));
  const xs = times.map((time) => Math.round(SIDE * (1 - (end - time) / width)));
  const peak = Math.max(0, ...lines.flatMap((line) => line.values));
  const unit = Math.max(1, ...units.filter((size) => size * 2 <= peak));
  const top = unit * ceiling(peak / unit);
  const read = pointer === null ? xs.length - 1 : xs.findIndex((x) => x >= Math.min(1, pointer) * SIDE);
  const marks = [0, SIDE / 2, SIDE].map((y) => svg("path.grid", { d: `M0 ${y}H${SIDE}` }));
  const drawing = svg(
    "svg.drawing",
    { viewBox: `0 0 ${SIDE} ${SIDE}`, preserveAspectRatio: "none", role: "img", "aria-label": `${title}, at most ${show(peak)}` },
    ...marks,
    ...lines.map((line, index) => trace(xs, line.values.map((value) => Math.round(SIDE * (1 - value / top))), index)),
    pointer !== null && read >= 0 && svg("path.cursor", { d: `M${xs[read]} 0V${SIDE}` }),
  );
  const legend = lines.map(({ label, values }, index) =>
    html(`span.key.series${index}`, {}, `${label} `, html("b", {}, show(values[read] ?? 0))),
  );
  const caption = pointer !== null && read >= 0 ? `at ${clock(times[read])}` : (scope ?? (chosen && `through ${chosen}`));
  return html(
    "div.plot.panel",
    {},
    html("div.title", {}, html("h2", {}, title), caption && html("p", {}, caption)),
    html("p.legend", {}, ...legend, note && html("span", {}, note)),
    html("div.ticks", { "aria-hidden": true }, ...[top, top / 2, 0].map((value) => html("span", {}, tick(value)))),
    drawing,
    html("p.times", {}, ...[end - width, end].map((time) => html("span", {}, end > 0 && clock(time)))),
  );
}

/**
 * @param {number[]} xs
 * @param {number[]} ys
 * @param {number} index
 */
function trace(xs, ys, index) {
  if (xs.length < 2) return null;
  const d = `M${xs.map((x, at) => `${x} ${ys[at]}`).join("L")}`;
  return svg(`g.series${index}`, {}, svg("path.area", { d: `${d}V${SIDE}H${xs[0]}Z` }), svg("path.line", { d }));
}

/**
 * The least round number that is not below `peak` and whose half is round too.
 * @param {number} peak
 */
function ceiling(peak) {
  if (peak <= 0) return 2;
  const unit = 10 ** Math.floor(Math.log10(peak));
  return unit * ([1, 2, 3, 4, 6, 8].find((step) => step * unit >= peak) ?? 10);
}
