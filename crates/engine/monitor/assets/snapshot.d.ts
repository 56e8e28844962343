// What the page reads from the agent. The fields are explained in ../src/snapshot.rs.

type Counts = Record<string, number>;
type Series = Record<string, number[]>;

interface Snapshot {
  agent: string;
  version: string;
  state: "starting" | "running" | "reloading" | "stopping" | "stopped";
  unix_millis: number;
  started_unix_millis: number | null;
  detailed: boolean;
  verdict: Verdict;
  unlockable: boolean;
  balanced: boolean;
  sources: Record<string, Source>;
  channels: Record<string, Channel>;
  sinks: Record<string, Sink>;
  flows: Flow[];
  diagnoses: Diagnosis[];
  stopped: { component: string; kind: string; fault: string; message: string }[];
  errors: Logged[];
  dead_letters: DeadLetters[];
  history: {
    unix_millis: number[];
    source_rate: Series;
    source_lag: Series;
    channel_rate: Series;
    channel_lag: Series;
    channel_queued: Series;
    channel_oldest: Series;
    sink_rate: Series;
    sink_rejected_rate: Series;
  };
}

type Level = "loss" | "possible_loss" | "problem" | "attention" | "ok";

interface Verdict {
  level: Level;
  headline: string;
  facts: Fact[];
}

interface Fact {
  kind: string;
  level: Level;
  component: string;
  name: string;
  count: number;
  text: string;
  advice: string;
}

interface Source {
  kind: string;
  removed: boolean;
  interceptors: string[];
  channels: Counts;
  accepted: number;
  added: Counts;
  dropped: Counts;
  dead_lettered: number;
  replayed: number;
  passed: number;
  imbalance: number;
  lost: Counts;
  possibly_lost: Counts;
  skipped: Counts;
  ignored_repeats: number;
  rate: number;
  lag_bytes: number | null;
  lag_events: number | null;
  failing_seconds: number | null;
}

interface Channel {
  kind: string;
  accepted: number;
  replayed: number;
  delivered: number;
  queued: number;
  dropped: Counts;
  merged: number;
  dead_lettered: number;
  discarded: number;
  exported: number;
  lost: number;
  forgotten: number;
  dead_letters: number;
  in_memory_only: boolean;
  lost_in_broker: Counts;
  possibly_lost: Counts;
  imbalance: number;
  possible_repeats: number;
  capacity: number;
  fill: number;
  full: boolean;
  rate_in: number;
  full_in_seconds: number | null;
  oldest_seconds: number | null;
  lag_events: number | null;
}

interface Sink {
  kind: string;
  channel: string;
  group: string | null;
  removed: boolean;
  delivered: number;
  dropped: Counts;
  merged: number;
  dead_lettered: number;
  possible_repeats: number;
  lost: Counts;
  possibly_lost: Counts;
  counts: Counts;
  rate: number;
  rejected_rate: number;
  busy: number;
  commit_seconds: number | null;
  failing_seconds: number | null;
}

interface Flow {
  source: string | null;
  channel: string;
  sink: string | null;
  guarantee: string;
  reason: string;
}

interface Diagnosis {
  condition: string;
  component: string;
  finding: string;
  advice: string;
}

interface Logged {
  unix_millis: number;
  level: string;
  component: string;
  message: string;
  count: number;
  recovered_unix_millis: number | null;
}

interface DeadLetters {
  channel: string;
  sink: string;
  source: string;
  reason: string;
  count: number;
  unix_millis: number;
}

interface Sampled {
  component: string;
  unix_millis: number;
  id: string;
  headers: Record<string, string>;
  body: string;
  body_bytes: number;
  reason?: string;
}
