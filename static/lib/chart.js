// A live bar chart of the last minute, with one bar per second.
import { createElement } from "./dom.js";

const BAR_COUNT = 60;

function createSvgElement(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

export class Chart {
  #values = Array(BAR_COUNT).fill(0);
  #bars = createSvgElement("path", { class: "bars" });
  #overLimitBars = createSvgElement("path", { class: "over-limit-bars" });
  #limitLine = createSvgElement("line", { class: "limit", x1: 0, x2: BAR_COUNT });
  #label = createElement("span");
  #valueLabel = createElement("b");
  #limit;
  #formatLimit;

  /** A dashed line marks `limit`, and bars above it are red. If `limit` is null, it marks the highest bar. */
  constructor(title, limit, formatLimit) {
    this.#limit = limit;
    this.#formatLimit = formatLimit;
    const viewBox = `0 0 ${BAR_COUNT} 100`;
    const plot = createSvgElement("svg", { viewBox, preserveAspectRatio: "none", "aria-hidden": true });
    plot.append(this.#bars, this.#overLimitBars, this.#limitLine);
    const caption = createElement("figcaption", {}, title, this.#valueLabel);
    this.node = createElement("figure", {}, caption, createElement("div", { className: "plot" }, plot, this.#label));
  }

  addValue(value, valueText) {
    const isOverLimit = (bar) => this.#limit !== null && bar > this.#limit;
    this.#values = [...this.#values.slice(1), value];
    this.#valueLabel.textContent = valueText;
    this.node.classList.toggle("over-limit", isOverLimit(value));

    const maxValue = Math.max(...this.#values, this.#limit ?? 0, 1);
    const getHeight = (bar) => (bar / maxValue) * 72; // percent; the remainder is for the label
    const buildPath = (overLimit) =>
      this.#values.map((bar, x) =>
        bar && isOverLimit(bar) === overLimit ? `M${x} 100v${-Math.max(getHeight(bar), 3)}h.75V100z` : "",
      );
    this.#bars.setAttribute("d", buildPath(false).join(""));
    this.#overLimitBars.setAttribute("d", buildPath(true).join(""));

    const lineValue = this.#limit ?? Math.max(...this.#values);
    const lineY = lineValue ? 100 - getHeight(lineValue) : -10;
    for (const attribute of ["y1", "y2"]) this.#limitLine.setAttribute(attribute, lineY);
    this.#label.textContent = lineValue ? this.#formatLimit(lineValue) : "";
    this.#label.style.bottom = `${getHeight(lineValue) + 2}%`;
  }
}
