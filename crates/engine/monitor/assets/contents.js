// The contents of dead letters. While they are open they follow the store.

import { fetchDeadLetters } from "./api.js";
import { byId, update } from "./dom.js";
import { contents, extent } from "./problems.js";
import { held } from "./summary.js";

/** An answer may have megabytes, and a sink that rejects everything changes the store all the time. */
const REST_MS = 3000;

let isOpen = false;
/** The letters that are shown, and the store's summary as it was when they were asked for. */
let shown = /** @type {{ letters: Sampled[], summary: string } | null} */ (null);
let hasFailed = false;
let nextAsk = 0;

/** @param {Snapshot} snapshot */
export function toggleContents(snapshot) {
  [isOpen, shown, hasFailed, nextAsk] = [!isOpen, null, false, 0];
  renderContents(snapshot);
}

/** @param {Snapshot} snapshot */
export function renderContents(snapshot) {
  const isOffered = snapshot.detailed && snapshot.dead_letters.length > 0;
  isOpen &&= isOffered;
  byId("reveal").hidden = !isOffered;
  byId("reveal").setAttribute("aria-expanded", String(isOpen));
  update(byId("reveal"), [isOpen ? "Hide contents" : "Show contents"]);
  byId("contents").hidden = !isOpen;
  if (!isOpen) return update(byId("letters"), []);

  const status = hasFailed ? "The agent did not send them. This page keeps trying." : "Asking the agent.";
  update(byId("extent"), shown && !hasFailed ? extent(shown.letters.length, held(snapshot)) : [status]);
  const summary = JSON.stringify([held(snapshot), snapshot.dead_letters]);
  if (summary !== shown?.summary && Date.now() >= nextAsk) void ask(snapshot, summary);
}

/** @type {(snapshot: Snapshot, summary: string) => Promise<void>} */
async function ask(snapshot, summary) {
  nextAsk = Infinity;
  const letters = await fetchDeadLetters().catch(() => null);
  nextAsk = Date.now() + REST_MS;
  hasFailed = letters === null;
  if (!isOpen) return;
  if (letters) {
    shown = { letters, summary };
    update(byId("letters"), contents(letters));
  }
  renderContents(snapshot);
}
