// The Status panel: each module's state, slots and step time.
import { BASE_URL } from "../lib/api.js";
import { Chart } from "../lib/chart.js";
import { createElement } from "../lib/dom.js";
import { createSnippetCard, formatCliCommand, quoteShellArgument } from "../lib/snippets.js";

const STEP_BUDGET_MS = 80;
// These run one step per frame. The other types run one job per utterance or sentence, which has no fixed budget.
const FRAME_MODULE_TYPES = new Set(["Asr", "BatchedAsr", "Tts", "Lm", "Mimi", "Py", "PyBatchedAsr"]);

const panel = document.getElementById("status");
const cards = new Map();
const formatMilliseconds = (value) => `${value.toFixed(value < 10 ? 1 : 0)} ms`;

const curlCommands = ["health", "metrics"].map((path) => `curl ${quoteShellArgument(`${BASE_URL}/${path}`)}`);
createSnippetCard(panel)({ Shell: [formatCliCommand("status"), ...curlCommands].join("\n") });

class ModuleCard {
  #badge = createElement("span", { className: "badge" });
  #stepChart;
  #slotChart;
  #totals = null;

  constructor({ name, type, routes, total_slots: slots }) {
    this.#stepChart = FRAME_MODULE_TYPES.has(type)
      ? new Chart("Step time", STEP_BUDGET_MS, () => `${STEP_BUDGET_MS} ms budget`)
      : new Chart("Time per job", null, formatMilliseconds);
    this.#slotChart = new Chart("Slots in use", slots, () => "capacity");
    const title = createElement("h3", {}, name, createElement("small", {}, `${type} · ${routes[0]}`));
    const heading = createElement("div", { className: "heading" }, title, this.#badge);
    const charts = type === "Agent" ? [this.#slotChart.node] : [this.#stepChart.node, this.#slotChart.node];
    this.node = createElement("article", { className: "card module", ariaLabel: name }, heading, ...charts);
  }

  showState(state) {
    this.#badge.dataset.state = state;
    this.#badge.textContent = state[0].toUpperCase() + state.slice(1);
  }

  addSample(module, totals) {
    this.showState(module.state);
    const previousTotals = this.#totals ?? totals;
    const count = totals.count - previousTotals.count;
    const mean = count > 0 ? (1000 * (totals.sum - previousTotals.sum)) / count : 0;
    this.#totals = totals;
    this.#stepChart.addValue(mean, count > 0 ? formatMilliseconds(mean) : "idle");
    const waiting = module.waiting ? `, ${module.waiting} waiting` : "";
    this.#slotChart.addValue(module.used_slots, `${module.used_slots} of ${module.total_slots}${waiting}`);
  }
}

/** Returns the sum and count of a module's step times from the lines of /metrics. */
function parseStepTotals(lines, name) {
  const readSeries = (suffix) => {
    const series = `gateway_step_seconds_${suffix}{module=${JSON.stringify(name)}} `;
    return Number(lines.find((line) => line.startsWith(series))?.slice(series.length) ?? 0);
  };
  return { sum: readSeries("sum"), count: readSeries("count") };
}

export async function updatePanel(modules) {
  const lines = (await (await fetch(`${BASE_URL}/metrics`)).text()).split("\n");
  // The server may have restarted with another config.
  const moduleKeys = modules.map(({ name, type, routes, total_slots }) =>
    JSON.stringify([name, type, routes, total_slots]),
  );
  if (moduleKeys.join() !== [...cards.keys()].join()) {
    cards.clear();
    modules.forEach((module, index) => cards.set(moduleKeys[index], new ModuleCard(module)));
    panel.querySelector(".content").replaceChildren(...[...cards.values()].map((card) => card.node));
  }
  for (const [index, module] of modules.entries()) {
    cards.get(moduleKeys[index]).addSample(module, parseStepTotals(lines, module.name));
  }
}

export function showOffline() {
  for (const card of cards.values()) card.showState("offline");
}
