// A client for the server's public API. Every error that it throws has a message for display.
import { onAbort } from "./dom.js";

/** The server's URL without a trailing slash, including a reverse proxy's path prefix. */
export const BASE_URL = new URL("..", import.meta.url).href.replace(/(\/console)?\/$/, "");

const INVALID_KEY_MESSAGE = "The server did not accept the API key.";
export const UNREACHABLE_MESSAGE = "The server is unreachable. Check that it is running.";

/** A module that loads on demand serves in each of them. */
export const SERVING_STATES = new Set(["ready", "standby", "starting"]);

/** Dispatches "rejected" on HTTP 401. */
export const keyEvents = new EventTarget();

// The key is stored in the history entry: it survives a reload, but unlike in web storage, other pages of
// this origin, such as /docs with its scripts from a CDN, cannot read it.
export const getKey = () => history.state?.key ?? "";

export function setKey(key) {
  history.replaceState({ key }, "");
}

export function formatErrorMessage(message) {
  if (message === "no free channels") return "The server is at capacity. Try again in a moment.";
  return message.charAt(0).toUpperCase() + message.slice(1) + (/[.?!]$/.test(message) ? "" : ".");
}

export async function sendRequest(path, options = {}) {
  // Header values are Latin-1, and the server compares UTF-8 bytes.
  const key = String.fromCharCode(...new TextEncoder().encode(getKey()));
  const response = await fetch(BASE_URL + path, { ...options, headers: { "kyutai-api-key": key } }).catch(() => {
    throw new Error(UNREACHABLE_MESSAGE);
  });
  if (response.ok) return response;
  if (response.status === 401) {
    keyEvents.dispatchEvent(new Event("rejected"));
    throw new Error(INVALID_KEY_MESSAGE);
  }
  const body = await response.json().catch(() => null);
  throw new Error(formatErrorMessage(body?.error?.message ?? `the server responded with HTTP ${response.status}`));
}

export const fetchJson = async (path) => (await sendRequest(path)).json();

/** Yields the JSON payload of each event. An error event is thrown. */
export async function* iterServerSentEvents(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const rejectAsDisconnected = () => Promise.reject(new Error("The connection to the server was lost."));
  let partialLine = "";
  for (let chunk; !(chunk = await reader.read().catch(rejectAsDisconnected)).done; ) {
    const lines = chunk.value.split("\n");
    lines[0] = partialLine + lines[0];
    partialLine = lines.pop();
    for (const line of lines.filter((line) => line.startsWith("data: {"))) {
      const event = JSON.parse(line.slice(6));
      if (event.error) throw new Error(formatErrorMessage(event.error.message));
      yield event;
    }
  }
}

/** Returns `{status, modules}`, each module with its `name`. The route needs no key, and also has a body at 503. */
export async function fetchHealth() {
  const { status, modules } = await (await fetch(`${BASE_URL}/health`, { signal: AbortSignal.timeout(8000) })).json();
  return { status, modules: Object.entries(modules).map(([name, module]) => ({ ...module, name })) };
}

/**
 * Opens a WebSocket, and closes it when `signal` is aborted. `onMessage` receives each message as bytes or text.
 * An array in `query` repeats its parameter.
 * `closed` resolves on a normal close, and rejects on any other or if `onMessage` throws.
 */
export async function connectWebSocket(module, path, query, signal, onMessage) {
  const parameters = Object.entries({ ...query, auth_id: getKey() })
    .flatMap(([name, values]) => [values].flat().map((value) => [name, value]))
    .filter(([, value]) => value);
  const socket = new WebSocket(`${BASE_URL.replace("http", "ws")}${path}?${new URLSearchParams(parameters)}`);
  socket.binaryType = "arraybuffer";
  onAbort(signal, () => socket.close());
  const isOpen = await new Promise((resolve) => {
    socket.onopen = () => resolve(true);
    socket.onclose = () => resolve(false);
  });
  signal.throwIfAborted();
  if (!isOpen) throw new Error(await diagnoseUpgradeFailure(module));
  const closed = new Promise((resolve, reject) => {
    onAbort(signal, resolve);
    socket.onmessage = ({ data }) => {
      try {
        onMessage(typeof data === "string" ? data : new Uint8Array(data));
      } catch (error) {
        reject(error);
      }
    };
    socket.onclose = ({ code, reason }) => {
      if (code === 1000 && !reason) resolve();
      else reject(new Error(formatErrorMessage(reason || "the connection to the server was lost")));
    };
  });
  closed.catch(() => {}); // the caller may await it only later
  return { closed, send: (data) => socket.readyState === WebSocket.OPEN && socket.send(data) };
}

/** Browsers do not expose the status of a failed WebSocket upgrade, so the cause is queried over HTTP. */
async function diagnoseUpgradeFailure(module) {
  const health = await fetchHealth().catch(() => null);
  if (!health) return UNREACHABLE_MESSAGE;
  const { state, task } = health.modules.find(({ name }) => name === module.name) ?? {};
  if (state === "draining") return "The server is shutting down.";
  if (!SERVING_STATES.has(state)) return `${module.name} is still loading. Try again in a moment.`;
  const capacityHint = task === "agent" ? "The server may be at capacity. " : "";
  return sendRequest("/v1/models").then(
    () => `The WebSocket did not open. ${capacityHint}A reverse proxy must forward WebSocket upgrades.`,
    (error) => error.message,
  );
}
