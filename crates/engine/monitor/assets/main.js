// Polls the agent, and keeps the page in step with what it says and what the reader has chosen.

import { fetchSnapshot, isRefused, setToken, takeTokenFromAddress } from "./api.js";
import { renderContents, toggleContents } from "./contents.js";
import { byId, html, update } from "./dom.js";
import { clock } from "./format.js";
import { columns, curves } from "./graph.js";
import { guarantees, ledger } from "./ledger.js";
import { components, ids, traced } from "./paths.js";
import { plots } from "./plots.js";
import { deadLetters, errors } from "./problems.js";
import { about, banner, factCards, totals } from "./summary.js";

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

const picker = /** @type {HTMLSelectElement} */ (byId("picker"));

/** @returns {import("./summary.js").Banner} */
function currentBanner() {
  const { snapshot, isReachable, isPaused } = view;
  const age = snapshot ? `The figures are from ${clock(snapshot.unix_millis)}.` : "";
  if (isPaused) return { tone: "idle", headline: "Updates are paused", detail: age };
  if (snapshot && isReachable) return banner(snapshot);
  return { tone: "bad", headline: "The agent does not answer", detail: `${age} This page keeps trying.` };
}

function render() {
  const { snapshot, isReachable, chosen } = view;
  const { tone, headline, detail, spoken = headline } = currentBanner();
  byId("verdict").className = tone;
  byId("to-top").className = tone;
  update(byId("headline"), [headline]);
  update(byId("detail"), [detail]);
  update(byId("spoken"), [spoken]);
  document.title = `${tone === "good" ? "" : `${headline} · `}${snapshot ? `${snapshot.agent} · ` : ""}Tailrace`;
  if (!snapshot) return;
  byId("figures").hidden = byId("bar").hidden = false;
  document.body.classList.toggle("stale", !isReachable || view.isPaused);
  document.body.classList.toggle("chosen", chosen !== "");
  update(byId("agent"), [snapshot.agent]);
  update(byId("about"), [isReachable && about(snapshot)]);
  renderPicker(snapshot);
  update(byId("facts"), factCards(snapshot));
  update(byId("totals"), totals(snapshot));
  update(byId("nodes"), columns(snapshot, chosen));
  const isTraced = traced(snapshot, chosen);
  update(byId("flow-scope"), [chosen ? `The paths through ${chosen}.` : "Choose a component to see only its paths."]);
  update(byId("ledger-scope"), [chosen ? `Only the paths through ${chosen}.` : "Counted across restarts and crashes."]);
  update(byId("ledger"), ledger(snapshot, isTraced));
  update(byId("guarantees"), guarantees(snapshot.flows, isTraced));
  update(byId("errors"), errors(snapshot));
  update(byId("dead"), deadLetters(snapshot));
  renderContents(snapshot);
  update(byId("refusal"), [isRefused() && "The agent refused that token."]);
  byId("unlock").hidden = !snapshot.unlockable;
  byId("tokenless").hidden = snapshot.detailed || snapshot.unlockable || snapshot.errors.length + snapshot.dead_letters.length === 0;
  renderPlots();
  renderLayout();
}

/** @param {Snapshot} snapshot */
function renderPicker(snapshot) {
  const options = (/** @type {string} */ role, /** @type {string[]} */ names) =>
    names.map((name) => html("option", { value: `${role} ${name}` }, `${role} ${name}`));
  const all = Object.entries(components(snapshot)).flatMap(([role, names]) => options(role, names));
  update(picker, [html("option", { value: "" }, "All components"), ...all]);
  // Setting it anew would disturb a list that is open.
  if (picker.value !== view.chosen) picker.value = view.chosen;
  byId("clear").hidden = !view.chosen;
}

function renderPlots() {
  if (view.snapshot) update(byId("plots"), plots(view.snapshot, view.chosen, view.pointer));
}

/** What depends on the width. The style sheet decides which items of a long list are folded away. */
function renderLayout() {
  for (const button of document.querySelectorAll("button.unfold")) {
    const list = byId(button.getAttribute("aria-controls") ?? "");
    const isOpen = list.classList.contains("open");
    const folded = [...list.querySelectorAll("li:not(.aside, .promise)")].filter((item) => item.getClientRects().length === 0);
    button.toggleAttribute("hidden", !isOpen && folded.length === 0);
    button.setAttribute("aria-expanded", String(isOpen));
    update(button, [isOpen ? "Show fewer" : `Show ${folded.length} more`]);
  }
  if (view.snapshot) update(byId("edges"), curves(view.snapshot, view.chosen, byId("graph")));
}

/** @param {string} id a component, or nothing for all */
function choose(id) {
  view.chosen = id;
  for (const list of document.querySelectorAll(".open")) list.classList.remove("open");
  render();
}

/**
 * The component whose button was clicked.
 * @param {Event} event
 */
function clicked({ target }) {
  return (target instanceof Element && target.closest("button")?.dataset.id) || "";
}

async function refresh() {
  const snapshot = await fetchSnapshot().catch(() => null);
  view.isReachable = snapshot !== null;
  view.snapshot = snapshot ?? view.snapshot;
  if (snapshot && !ids(snapshot).includes(view.chosen)) view.chosen = "";
  render();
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
byId("nodes").addEventListener("click", (event) => {
  const id = clicked(event);
  choose(id === view.chosen ? "" : id);
  // A choice may hide most of the list, and then the page moves under the reader.
  if (view.chosen) byId("graph").scrollIntoView({ block: "nearest" });
});
byId("facts").addEventListener("click", (event) => {
  if (!clicked(event)) return;
  choose(clicked(event));
  byId("flow").scrollIntoView();
});
picker.addEventListener("change", () => choose(picker.value));
byId("clear").addEventListener("click", () => {
  choose("");
  picker.focus({ preventScroll: true });
});
addEventListener("keydown", ({ key }) => {
  if (key === "Escape") choose("");
});
for (const button of document.querySelectorAll("button.unfold")) {
  button.addEventListener("click", () => {
    byId(button.getAttribute("aria-controls") ?? "").classList.toggle("open");
    renderLayout();
    if (button.ariaExpanded === "false") button.scrollIntoView({ block: "nearest" });
  });
}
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
byId("reveal").addEventListener("click", () => {
  if (view.snapshot) toggleContents(view.snapshot);
});
addEventListener("hashchange", takeTokenFromAddress);
new ResizeObserver(renderLayout).observe(byId("nodes"));

takeTokenFromAddress();
void poll();
