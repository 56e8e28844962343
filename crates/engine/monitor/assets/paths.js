// The agent's topology, and the paths through one component. An id is a role and a name, such as `sink k1`.

/** @typedef {{ from: string, to: string, rate: number, isFailing: boolean }} Edge */

/**
 * The names of the components that the configuration has, by role.
 * @param {Snapshot} snapshot
 */
export function components({ sources, channels, sinks }) {
  const present = (/** @type {Record<string, Source | Sink>} */ all) => Object.keys(all).filter((name) => !all[name].removed);
  return { source: present(sources), channel: Object.keys(channels), sink: present(sinks) };
}

/** @param {Snapshot} snapshot */
export function ids(snapshot) {
  return Object.entries(components(snapshot)).flatMap(([role, names]) => names.map((name) => `${role} ${name}`));
}

/**
 * Whether a sink only carries a Kafka channel's events to its topic.
 * @param {string} name
 */
export function isWriter(name) {
  return name.endsWith(".writer");
}

/**
 * Whether a channel keeps its events in a topic, which other agents may share.
 * @param {Snapshot} snapshot
 * @param {string} channel
 */
export function hasTopic({ sinks }, channel) {
  return sinks[`${channel}.writer`]?.removed === false;
}

/**
 * @param {Snapshot} snapshot
 * @returns {Edge[]}
 */
export function edges(snapshot) {
  const { sources, channels, sinks } = snapshot;
  const present = components(snapshot);
  const puts = present.source.flatMap((name) => {
    const { channels: targets, rate, passed, failing_seconds: failing } = sources[name];
    return Object.entries(targets).map(([channel, stored]) => ({
      from: `source ${name}`,
      to: `channel ${channel}`,
      rate: Math.min(rate * (passed ? stored / passed : 1), channels[channel]?.rate_in ?? 0),
      isFailing: failing !== null,
    }));
  });
  const takes = present.sink.map((name) => {
    const { channel, rate, failing_seconds: failing } = sinks[name];
    return { from: `channel ${channel}`, to: `sink ${name}`, rate, isFailing: failing !== null };
  });
  return [...puts, ...takes];
}

/**
 * Tells the ids on every path through the chosen component, or all ids if none is chosen.
 * @param {Snapshot} snapshot
 * @param {string} chosen
 */
export function traced(snapshot, chosen) {
  const all = edges(snapshot);
  const found = new Set([chosen]);
  for (const [near, far] of /** @type {const} */ ([["from", "to"], ["to", "from"]])) {
    const next = all.filter((edge) => edge[near] === chosen).map((edge) => edge[far]);
    const beyond = all.filter((edge) => next.includes(edge[near])).map((edge) => edge[far]);
    [...next, ...beyond].forEach((id) => found.add(id));
  }
  return (/** @type {string} */ id) => !chosen || found.has(id);
}

/**
 * Whether the chosen component is a source whose channels may hold the events of others too.
 * @param {Snapshot} snapshot
 * @param {string} chosen
 */
export function isMixed(snapshot, chosen) {
  const [role, name] = chosen.split(" ");
  if (role !== "source") return false;
  const own = Object.keys(snapshot.sources[name].channels);
  const others = edges(snapshot).filter(({ from }) => from !== chosen);
  return own.some((channel) => hasTopic(snapshot, channel) || others.some(({ to }) => to === `channel ${channel}`));
}
