// Polls the agent, and keeps the page in step with what it says and what the reader has chosen.

import { fetchDeadLetters, fetchSnapshot, isRefused, setToken, takeTokenFromAddress } from "./api.js";
import { byId, html, update } from "./dom.js";
import { clock } from "./format.js";
import { columns, curves, traced } from "./graph.js";
import { guarantees, ledger } from "./ledger.js";
import { plots } from "./plots.js";
import { contents, deadLetters, errors } from "./problems.js";
import { about, diagnosisCard, totals, verdict } from "./summary.js";

const POLL_MS = 1000;

const view = {
  /** @type {Snapshot | null} */
  snapshot: null,
  isReachable: true,
  isPaused: false,
  /** The id of the component whose paths are traced. */
  chosen: "",
  /** @type {number | null} */
  pointer: null,
};

/** @returns {import("./summary.js").Verdict} */
function currentVerdict() {
  const { snapshot, isReachable, isPaused } = view;
  const age = snapshot ? `The figures are from ${clock(snapshot.unix_millis)}.` : "";
  if (isPaused) return { tone: "idle", headline: "Updates are paused", detail: age };
  if (snapshot && isReachable) return verdict(snapshot);
  return { tone: "bad", headline: "The agent does not answer", detail: `${age} This page keeps trying.` };
}

function render() {
  const { snapshot, isReachable } = view;
  const { tone, headline, detail } = currentVerdict();
  byId("verdict").className = tone;
  update(byId("headline"), [headline]);
  update(byId("detail"), [detail]);
  document.title = `${tone === "good" ? "" : `${headline} · `}${snapshot ? `${snapshot.agent} · ` : ""}Tailrace`;
  if (!snapshot) return;
  byId("figures").hidden = false;
  document.body.classList.toggle("stale", !isReachable || view.isPaused);
  update(byId("agent"), [snapshot.agent]);
  update(byId("about"), [isReachable && about(snapshot)]);
  update(byId("diagnoses"), snapshot.diagnoses.map(diagnosisCard));
  update(byId("totals"), totals(snapshot));
  update(byId("nodes"), columns(snapshot, view.chosen));
  const isTraced = traced(snapshot, view.chosen);
  update(byId("ledger-scope"), [view.chosen ? `Only the paths through ${view.chosen}.` : "Counted across restarts and crashes."]);
  update(byId("ledger"), ledger(snapshot, isTraced));
  update(byId("guarantees"), guarantees(snapshot.flows, isTraced));
  update(byId("errors"), errors(snapshot.errors));
  update(byId("dead"), deadLetters(snapshot.dead_letters));
  update(byId("refusal"), [isRefused() && "The agent refused that token."]);
  byId("unlock").hidden = snapshot.detailed;
  byId("reveal").hidden = !snapshot.detailed || snapshot.dead_letters.length === 0;
  if (byId("reveal").hidden) showLetters(null);
  renderPlots();
  renderEdges();
}

function renderPlots() {
  if (view.snapshot) update(byId("plots"), plots(view.snapshot, view.chosen, view.pointer));
}

function renderEdges() {
  if (view.snapshot) update(byId("edges"), curves(view.snapshot, view.chosen, byId("graph")));
}

/** @param {Element[] | null} items */
function showLetters(items) {
  byId("letters").hidden = !items;
  update(byId("letters"), items ?? []);
  update(byId("reveal"), [items ? "Hide contents" : "Show contents"]);
  byId("reveal").setAttribute("aria-expanded", String(Boolean(items)));
}

async function toggleLetters() {
  if (!byId("letters").hidden) return showLetters(null);
  const failure = () => [html("li.quiet", {}, "The agent did not send them.")];
  showLetters(await fetchDeadLetters().then(contents, failure));
}

async function refresh() {
  const snapshot = await fetchSnapshot().catch(() => null);
  view.isReachable = snapshot !== null;
  view.snapshot = snapshot ?? view.snapshot;
  if (snapshot && !has(snapshot, view.chosen)) view.chosen = "";
  render();
}

/** @type {(snapshot: Snapshot, id: string) => boolean} */
function has({ sources, channels, sinks }, id) {
  const [role, name] = id.split(" ");
  return role === "channel" ? name in channels : (role === "sink" ? sinks : sources)[name]?.removed === false;
}

async function poll() {
  try {
    if (!view.isPaused && !(document.hidden && view.snapshot)) await refresh();
  } finally {
    setTimeout(poll, POLL_MS);
  }
}

byId("pause").addEventListener("click", () => {
  view.isPaused = !view.isPaused;
  update(byId("pause"), [view.isPaused ? "Resume" : "Pause"]);
  render();
});
byId("nodes").addEventListener("click", ({ target }) => {
  const id = (target instanceof Element && target.closest("button")?.dataset.id) || "";
  view.chosen = id === view.chosen ? "" : id;
  render();
});
byId("plots").addEventListener("pointermove", ({ target, clientX }) => {
  const box = target instanceof Element ? target.closest(".drawing")?.getBoundingClientRect() : undefined;
  view.pointer = box ? (clientX - box.left) / box.width : null;
  renderPlots();
});
byId("plots").addEventListener("pointerleave", () => {
  view.pointer = null;
  renderPlots();
});
byId("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  const input = /** @type {HTMLInputElement} */ (byId("token"));
  setToken(input.value);
  input.value = "";
  void refresh();
});
byId("reveal").addEventListener("click", toggleLetters);
addEventListener("hashchange", takeTokenFromAddress);
new ResizeObserver(renderEdges).observe(byId("nodes"));

takeTokenFromAddress();
void poll();
