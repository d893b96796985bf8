// The messages of a conversation, with each reply's latency by stage.
import { createElement, updateAndScroll } from "./dom.js";

const STAGE_LABELS = { transcription: "Recognition", llm: "Language model", speech: "Voice", end_of_turn: "End of turn" };

export class ConversationView {
  #container;
  #messages = new Map(); // by item id

  constructor(container) {
    this.#container = container;
  }

  clear() {
    this.#messages.clear();
    this.#container.replaceChildren();
  }

  addMessage(itemId, role) {
    const ariaLabel = role === "user" ? "You" : "Agent";
    const message = createElement("article", { className: `message ${role}`, ariaLabel }, createElement("p", { dir: "auto" }));
    this.#messages.set(itemId, message);
    updateAndScroll(this.#container, () => this.#container.append(message));
  }

  appendText(itemId, text) {
    this.#updateMessage(itemId, ({ firstChild }) => firstChild.append(text));
  }

  finishUserMessage(itemId, transcript) {
    this.#updateMessage(itemId, (message) => (transcript ? (message.firstChild.textContent = transcript) : message.remove()));
  }

  /** Strikes out the words after `playedText`, which the agent does not remember. */
  showInterruption(itemId, playedText) {
    this.#updateMessage(itemId, ({ firstChild: paragraph }) => {
      const textContent = paragraph.textContent.slice(playedText.length);
      paragraph.replaceChildren(playedText, createElement("del", { textContent, title: "Interrupted before this" }));
    });
  }

  showLatency(itemId, stageMilliseconds) {
    if (!stageMilliseconds) return;
    const stages = Object.entries(STAGE_LABELS).map(([stage, label]) => [stage, label, stageMilliseconds[stage]]);
    const total = stages.reduce((sum, [, , milliseconds]) => sum + milliseconds, 0);
    const bar = createElement("div", { className: "stage-bar", ariaHidden: "true" });
    const legend = createElement("small", {}, createElement("b", {}, `${total} ms`));
    for (const [className, label, milliseconds] of stages) {
      bar.appendChild(createElement("i", { className })).style.flexGrow = milliseconds;
      legend.append(" ", createElement("span", { className }, `${label} ${milliseconds}`));
    }
    const title = "From the end of your speech to the first audio of the reply, on the server";
    this.#updateMessage(itemId, (message) => message.append(createElement("div", { className: "latency", title }, bar, legend)));
  }

  #updateMessage(itemId, update) {
    const message = this.#messages.get(itemId);
    if (message) updateAndScroll(this.#container, () => update(message));
  }
}
