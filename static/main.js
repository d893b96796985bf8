// The console's entry point: API key handling, tabs, and polling /health for the server's modules.
import { UNREACHABLE_MESSAGE, fetchHealth, getKey, keyEvents, sendRequest, setKey } from "./lib/api.js";
import { setText } from "./lib/dom.js";
import * as rooms from "./panels/rooms.js";
import * as speak from "./panels/speak.js";
import * as status from "./panels/status.js";
import * as talk from "./panels/talk.js";
import * as transcribe from "./panels/transcribe.js";

const POLL_INTERVAL_MS = 1000;
// By server status: [badge label, notice].
const STATUS_TEXTS = {
  ok: ["Ready", ""],
  loading: ["Loading", "The server is loading its models. This page updates when they are ready."],
  degraded: ["Degraded", "A module failed and is restarting. See Status."],
  down: ["Down", "Every module failed and is restarting. The server's log has the cause."],
  draining: ["Stopping", "The server is shutting down."],
  offline: ["Offline", UNREACHABLE_MESSAGE],
};

const tabs = [...document.querySelectorAll("[role=tab]")];
const keyForm = document.getElementById("key-form");
const getPanel = (tab) => document.getElementById(tab.getAttribute("aria-controls"));
let isKeyAccepted = false;

function selectTab(selectedTab) {
  for (const tab of tabs) {
    tab.ariaSelected = tab === selectedTab;
    tab.tabIndex = tab === selectedTab ? 0 : -1;
    getPanel(tab).hidden = tab !== selectedTab;
  }
  history.replaceState(history.state, "", `#/${getPanel(selectedTab).id}`);
}

for (const [index, tab] of tabs.entries()) {
  tab.onclick = () => selectTab(tab);
  tab.onkeydown = (event) => {
    const targetIndex = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: -1 }[event.key];
    if (targetIndex === undefined) return;
    event.preventDefault();
    const nextTab = tabs.at(targetIndex % tabs.length);
    selectTab(nextTab);
    nextTab.focus();
  };
}

let key = getKey();

/** Handles #key=KEY, which it removes from the URL, and #/PANEL. */
function applyUrlFragment() {
  const [, encodedKey] = location.hash.match(/^#key=(.*)/) ?? [];
  // URLSearchParams would decode a plus sign as a space.
  if (encodedKey) key = new URLSearchParams(`key=${encodedKey.replaceAll("+", "%2B")}`).get("key");
  applyKey(key);
  selectTab(tabs.find((tab) => location.hash === `#/${getPanel(tab).id}`) ?? tabs[0]);
}

function applyKey(value) {
  setKey((key = value.trim()));
  isKeyAccepted = false;
  keyForm.hidden = true;
}

keyEvents.addEventListener("rejected", () => {
  isKeyAccepted = false;
  keyForm.hidden = false;
  const reason = key ? "That API key is invalid." : "This server needs an API key.";
  const hint = "Open the link that the server printed, or enter one of its keys.";
  setText(document.getElementById("key-reason"), `${reason} ${hint}`);
});

keyForm.onsubmit = (event) => {
  event.preventDefault();
  applyKey(keyForm.elements.key.value);
  keyForm.reset();
  refreshStatus();
};

async function refreshStatus() {
  const health = await fetchHealth().catch(() => ({ status: "offline" }));
  const [label, notice] = STATUS_TEXTS[health.status];
  const badge = document.getElementById("server-status");
  badge.dataset.state = health.status;
  setText(badge, label);
  setText(document.getElementById("server-notice"), notice);
  if (!health.modules) return status.showOffline();
  if (!isKeyAccepted && keyForm.hidden) isKeyAccepted = await sendRequest("/v1/models").then(() => true, () => false);
  // A panel whose request fails retries at the next poll.
  const panels = [transcribe, speak, rooms, talk, status];
  await Promise.allSettled(panels.map((panel) => panel.updatePanel(health.modules, isKeyAccepted)));
}

addEventListener("hashchange", applyUrlFragment);
applyUrlFragment();
for (;;) {
  if (!document.hidden) await refreshStatus();
  await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
}
