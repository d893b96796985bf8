// Displays timed words, and highlights the one at the playback position.
import { getWordSeparator } from "./boundaries.js";
import { createElement, updateAndScroll } from "./dom.js";

const LOW_CONFIDENCE = 0.6; // a word below it is marked

/** Returns M:SS, with `digits` decimal places. */
export function formatTime(seconds, digits = 0) {
  const truncated = Math.floor(seconds * 10 ** digits + 1e-6) / 10 ** digits;
  return `${Math.floor(truncated / 60)}:${(truncated % 60).toFixed(digits).padStart(digits ? digits + 3 : 2, "0")}`;
}

/** The label is an attribute, so that copied text excludes it. */
function createLine(label) {
  const line = createElement("div", { className: "line" }, createElement("p", { dir: "auto" }));
  line.dataset.label = label;
  return line;
}

export class WordView {
  /** `{text, start, end, confidence}`, with times in seconds. The last two may be missing. */
  words = [];
  #spans = []; // one for each of `words`
  #container;
  #parent; // of the next word: the last line, or the container if there are no lines
  #onSeek;
  #highlighted = null;
  #partial = null;

  /** `onSeek` is called with a word's start when the user clicks it, or focuses it and presses Enter. */
  constructor(container, onSeek = null) {
    this.#container = this.#parent = container;
    this.#onSeek = onSeek;
    if (!onSeek) return;
    container.onclick = ({ target }) => this.#seekToWord(target);
    container.onkeydown = (event) => {
      const { target, key } = event;
      const next = this.#spans[this.#spans.indexOf(target) + { ArrowLeft: -1, ArrowRight: 1 }[key]];
      if (key === "Enter" || key === " ") this.#seekToWord(target);
      else if (next) this.#focusWord(next);
      else return;
      event.preventDefault();
    };
  }

  clear() {
    this.words = [];
    this.#spans = [];
    this.#parent = this.#container;
    this.#container.replaceChildren();
  }

  /** Removes the partial, and appends `newWords`. With `lineLabel`, they start a new line. */
  addWords(newWords, lineLabel = null) {
    this.addLines([{ words: newWords, label: lineLabel }]);
  }

  /** Equals `addWords` for each `{words, label}`, with a single layout. */
  addLines(lines) {
    updateAndScroll(this.#container, () => {
      this.#partial?.remove();
      for (const { words, label } of lines) {
        if (label) this.#parent = this.#container.appendChild(createLine(label)).firstChild;
        for (const word of words) {
          const span = this.#createSpan(word);
          this.#parent.append(getWordSeparator(this.words.at(-1)?.text, word.text), span);
          this.words.push(word);
          this.#spans.push(span);
        }
      }
    });
  }

  /** Replaces the provisional text after the words. With `lineLabel`, it is on a new line. */
  showPartial(text, lineLabel = null) {
    updateAndScroll(this.#container, () => {
      this.#partial?.remove();
      if (!text) return;
      const separator = getWordSeparator(this.words.at(-1)?.text, text);
      const node = createElement("i", { className: "partial", title: "Provisional" }, separator + text);
      this.#partial = lineLabel ? this.#container.appendChild(createLine(lineLabel)) : node;
      (lineLabel ? this.#partial.firstChild : this.#parent).append(node);
    });
  }

  /** Highlights the word that started last at `seconds`, or none for null. */
  highlightAt(seconds) {
    let index = -1;
    // The words of different channels are not in time order.
    for (const [candidate, { start }] of seconds === null ? [] : this.words.entries()) {
      if (start <= seconds + 0.005 && (index < 0 || start >= this.words[index].start)) index = candidate;
    }
    const span = this.#spans[index] ?? null;
    if (span === this.#highlighted) return;
    this.#highlighted?.classList.remove("current");
    (this.#highlighted = span)?.classList.add("current");
    const top = span ? span.offsetTop - this.#container.scrollTop : 0;
    if (top < 0 || top > this.#container.clientHeight - 30) this.#container.scrollTop += top - 30;
  }

  #createSpan({ text, start, confidence }) {
    const span = createElement("span", {}, text);
    if (!this.#onSeek) return span;
    const title = formatTime(start, 2) + (confidence === undefined ? "" : `, confidence ${confidence.toFixed(2)}`);
    span.classList.toggle("low-confidence", confidence < LOW_CONFIDENCE);
    return Object.assign(span, { role: "button", tabIndex: this.words.length ? -1 : 0, title });
  }

  #focusWord(span) {
    this.#container.querySelector("[tabindex='0']").tabIndex = -1; // the container is a single tab stop
    span.tabIndex = 0;
    span.focus();
  }

  #seekToWord(span) {
    const word = this.words[this.#spans.indexOf(span)];
    if (!word) return;
    this.#focusWord(span);
    this.#onSeek(word.start);
  }
}
