// Asking the agent, with the token if there is one.

const PATIENCE_MS = 5000;
const KEY = "tailrace-token";

let token = stored((storage) => storage.getItem(KEY)) ?? "";
let wasRefused = false;

/**
 * Uses the tab's storage, which a browser may forbid.
 * @template T
 * @param {(storage: Storage) => T} use
 */
function stored(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

/**
 * Uses this token from now on, also after a reload of the tab.
 * @param {string} text
 */
export function setToken(text) {
  // Nothing else can be sent in a header.
  wasRefused = /[^ -~]/.test(text.trim());
  token = wasRefused ? "" : text.trim();
  stored((storage) => storage.setItem(KEY, token));
}

/** Whether the last token was wrong. */
export function isRefused() {
  return wasRefused;
}

/** Takes the token from an address that ends in `#token=...`, and removes it from there. */
export function takeTokenFromAddress() {
  const found = /^#token=(.*)/.exec(location.hash);
  if (!found) return;
  setToken(new URLSearchParams(`token=${found[1].replaceAll("+", "%2B")}`).get("token") ?? "");
  history.replaceState(null, "", location.pathname + location.search);
}

/**
 * @param {string} path
 * @returns {Promise<unknown>}
 */
async function get(path) {
  const sent = token;
  const headers = new Headers(sent ? { Authorization: `Bearer ${sent}` } : {});
  const response = await fetch(path, { headers, cache: "no-store", signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.status === 401 && sent) {
    if (sent === token) {
      setToken("");
      wasRefused = true;
    }
    return get(path);
  }
  if (!response.ok) throw new Error(`status ${response.status}`);
  return response.json();
}

export async function fetchSnapshot() {
  return /** @type {Snapshot} */ (await get("api/snapshot"));
}

export async function fetchDeadLetters() {
  return /** @type {Sampled[]} */ (await get("api/dead-letters"));
}
