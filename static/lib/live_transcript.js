// Shows the messages of a speech-to-text WebSocket in a WordView, one segment on each line.
import { isSegmentComplete } from "./transcript.js";
import { formatTime } from "./word_view.js";

export class LiveTranscript {
  #view;
  #wordDelaySeconds;
  #lineWords = [];

  constructor(view, wordDelaySeconds) {
    this.#view = view;
    this.#wordDelaySeconds = wordDelaySeconds;
  }

  addMessage(message) {
    if (message.type === "Word") {
      const word = { text: message.text, start: this.#convertTime(message.start_time), confidence: message.confidence };
      const label = this.#getNewLineLabel(word.start);
      if (label) this.#lineWords = [];
      this.#lineWords.push(word);
      this.#view.addWords([word], label);
    } else if (message.type === "EndWord" && this.#lineWords.length) {
      this.#lineWords.at(-1).end = this.#convertTime(message.stop_time);
    } else if (message.type === "Partial") {
      const [first] = message.words;
      this.#view.showPartial(message.text, first && this.#getNewLineLabel(this.#convertTime(first.start_time)));
    }
  }

  #convertTime(seconds) {
    return Math.max(seconds - this.#wordDelaySeconds, 0);
  }

  /** Returns null if a word at `start` continues the last line. */
  #getNewLineLabel(start) {
    return this.#lineWords.length && !isSegmentComplete(this.#lineWords, start) ? null : formatTime(start);
  }
}
