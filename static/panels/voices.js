// The Speak panel's voice menu, and the form that adds and removes cloned voices.
import { SERVING_STATES, fetchJson, sendRequest } from "../lib/api.js";
import { TaskRunner, createElement, getNamedElements, setOptions } from "../lib/dom.js";
import { formatCurlCommand, formatCurlFormFlags } from "../lib/snippets.js";

const VOICES_PATH = "/v1/audio/voices";

export class VoiceManager {
  #menu;
  #form;
  #showSnippets;
  #taskRunner;
  #model = null; // the name of the module whose voices are shown

  constructor(menu, form, showSnippets) {
    this.#menu = menu;
    this.#form = form;
    this.#showSnippets = showSnippets;
    this.#taskRunner = new TaskRunner(form.querySelector(".notice"));
    form.onsubmit = (event) => {
      event.preventDefault();
      this.#taskRunner.run(() => this.#addVoice());
    };
  }

  /** Fetches the voices only if `module` has changed or has just become ready. */
  async showVoices(module) {
    const model = SERVING_STATES.has(module?.state) ? module.name : null;
    if (model === this.#model && this.#menu.length) return;
    this.#model = model;
    this.#form.hidden = true;
    setOptions(this.#menu, [["", "Default"]]);
    if (model === null) return;
    try {
      await this.#loadVoices();
    } catch (error) {
      this.#model = null;
      throw error;
    }
  }

  async #loadVoices() {
    const model = this.#model;
    const [{ voices }, { data }] = await Promise.all([
      fetchJson(`${VOICES_PATH}?${new URLSearchParams({ model })}`),
      fetchJson("/v1/models"),
    ]);
    if (model !== this.#model) return;
    voices.sort((first, second) => second.default - first.default);
    if (voices.length) setOptions(this.#menu, voices.map(({ id }) => [id, id]));
    this.#form.hidden = !data.find(({ id }) => id === model).cloning;
    const uploads = voices.filter(({ source }) => source === "upload");
    this.#form.querySelector(".list").replaceChildren(...uploads.map(({ id }) => this.#createRow(id)));
  }

  #createRow(id) {
    const button = createElement("button", { type: "button", className: "small", ariaLabel: `Remove ${id}` }, "Remove");
    button.onclick = () =>
      confirm(`Delete the voice ${id} from the server?`) && this.#taskRunner.run(() => this.#removeVoice(id));
    return createElement("li", {}, createElement("span", {}, id), button);
  }

  async #addVoice() {
    const { name, clip, transcript, add } = getNamedElements(this.#form);
    const id = name.value.trim();
    const body = new FormData();
    body.set("model", this.#model);
    body.set("voice_id", id);
    body.set("ref_audio", clip.files[0]);
    if (transcript.value.trim()) body.set("ref_text", transcript.value.trim());
    this.#showSnippets({ curl: formatCurlCommand(VOICES_PATH, ...formatCurlFormFlags(body)) });
    add.disabled = true;
    await sendRequest(VOICES_PATH, { method: "POST", body }).finally(() => (add.disabled = false));
    this.#form.reset();
    await this.#loadVoices();
    this.#menu.value = id;
  }

  async #removeVoice(id) {
    const path = `${VOICES_PATH}/${encodeURIComponent(id)}?${new URLSearchParams({ model: this.#model })}`;
    this.#showSnippets({ curl: formatCurlCommand(path, "-X DELETE") });
    await sendRequest(path, { method: "DELETE" });
    await this.#loadVoices();
  }
}
