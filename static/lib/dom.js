// DOM helpers. Strings from the user or the server are always inserted as text, never as HTML.

export function createElement(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** Returns the descendants of `root`, keyed by their `name` attribute. */
export function getNamedElements(root) {
  return Object.fromEntries([...root.querySelectorAll("[name]")].map((node) => [node.getAttribute("name"), node]));
}

/** Skips an unchanged text, so that a screen reader does not announce it again. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** `choices` are [value, label]. The selection is kept if it is still among them. */
export function setOptions(select, choices) {
  const currentChoices = [...select.options].map((option) => [option.value, option.textContent]);
  if (JSON.stringify(currentChoices) === JSON.stringify(choices)) return;
  const selectedValue = select.value;
  const optionNodes = choices.map(([value, label]) => new Option(label, value, false, value === selectedValue));
  select.replaceChildren(...optionNodes);
}

/** Fills a panel's model menu, or shows its empty state if `modules` is empty. */
export function showModuleOptions(panel, modules) {
  for (const part of panel.querySelectorAll(".content, .snippets")) part.hidden = !modules.length;
  panel.querySelector(".empty-state").hidden = modules.length > 0;
  const select = panel.querySelector("[name=model]");
  const getLabel = ({ name, type }) => (name.toLowerCase() === type.toLowerCase() ? name : `${name} (${type})`);
  if (select) setOptions(select, modules.map((module) => [module.name, getLabel(module)]));
}

export function appendAndScroll(container, ...nodes) {
  updateAndScroll(container, () => container.append(...nodes));
}

/** Calls `update`, and scrolls to the end unless the user has scrolled away from it. */
export function updateAndScroll(container, update) {
  const isAtEnd = container.scrollHeight - container.scrollTop - container.clientHeight < 40;
  update();
  if (isAtEnd) container.scrollTop = container.scrollHeight;
}

/** Shows the RMS level of `pcm` on a scale from -60 to 0 dBFS. */
export function showLevel(meter, pcm) {
  const power = pcm.reduce((sum, sample) => sum + sample * sample, 0) / pcm.length;
  meter.value = power ? 1 + Math.log10(power) / 6 : 0;
}

export function downloadBlob(blob, name) {
  const href = URL.createObjectURL(blob);
  createElement("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Runs one task at a time and shows its error. The task's signal is always aborted at its end, for cleanup. */
export class TaskRunner {
  #notice;
  #controller = null;

  constructor(notice) {
    this.#notice = notice;
  }

  get isRunning() {
    return this.#controller !== null;
  }

  stop() {
    this.#controller?.abort();
    this.#controller = null;
  }

  async run(task) {
    this.stop();
    const controller = (this.#controller = new AbortController());
    this.#notice.textContent = "";
    try {
      await task(controller.signal);
    } catch (error) {
      if (!controller.signal.aborted) this.#notice.textContent = error.message;
    } finally {
      if (this.#controller === controller) this.stop();
    }
  }
}

/** Calls `cleanUp` when `signal` is aborted, or immediately if it already is. */
export function onAbort(signal, cleanUp) {
  if (signal.aborted) cleanUp();
  else signal.addEventListener("abort", cleanUp, { once: true });
}

/** Turns a start button into a stop button until `signal` is aborted. */
export function showRunning(button, label, signal) {
  const idleLabel = button.textContent;
  button.textContent = label;
  button.classList.add("active");
  onAbort(signal, () => {
    button.textContent = idleLabel;
    button.classList.remove("active");
  });
}
