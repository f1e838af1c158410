// One time chart. It has a legend of its own, since uPlot's can't be worked by keyboard.

import { element, write } from "./dom.js";
import { clock } from "./format.js";

/** @import { Figure } from "./format.js" */
/** @import { Rates } from "./rates.js" */

/**
 * @typedef {object} Sample
 * @property {number} at Unix time, in seconds.
 * @property {Rates | null} rates Null for a gap.
 *
 * @typedef {object} Series
 * @property {string} label
 * @property {string} colour A custom property of the style sheet.
 * @property {(rates: Rates) => number | null} value
 * @property {"area" | "limit"} [look] A limit is dashed, and doesn't stretch the scale.
 * @property {boolean} [rare] Left out while it is zero throughout.
 *
 * @typedef {object} Spec
 * @property {string} title
 * @property {string} unit
 * @property {(value: Figure) => string} format
 * @property {uPlot.Scale} scale
 * @property {Series[]} series
 */

const HEIGHT = 165;
const SHORTEST_SECONDS = 60;

/**
 * For a log scale, where uPlot's own nine lines a decade would drown the data.
 * @type {uPlot.Axis}
 */
const DECADE_TICKS = {
  splits: (_, _axis, least, most) =>
    Array.from({ length: Math.round(Math.log10(most / least)) + 1 }, (_, power) => least * 10 ** power),
  filter: (_, ticks) => ticks,
};

/** @param {string} name */
function colour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

/**
 * A value between two gaps has no line, so it needs a dot.
 * @param {uPlot} plot
 * @param {number} series
 */
function lonePoints({ data }, series) {
  const values = [...data[series]];
  return [...values.keys()].filter((at) => values[at] != null && values[at - 1] == null && values[at + 1] == null);
}

export class Chart {
  #spec;
  #plot;
  #legend;
  #moment = element("span", { class: "muted" });

  /**
   * @param {HTMLElement} parent
   * @param {Spec} spec
   */
  constructor(parent, spec) {
    this.#spec = spec;
    this.#legend = spec.series.map((series, index) => this.#legendEntry(series, index));
    const label = `${spec.title} over time. The left and right arrows put earlier values in the legend.`;
    const frame = element("div", { class: "plot", tabindex: "0", role: "img", "aria-label": label });
    const caption = element("figcaption", {}, element("h2", {}, spec.title), this.#moment);
    const legend = element("div", { class: "legend" }, ...this.#legend.map(({ button }) => button));
    parent.append(element("figure", { class: "panel" }, caption, frame, legend));

    this.#plot = new uPlot(this.#options(), [[], ...spec.series.map(() => [])], frame);
    new ResizeObserver(() => {
      if (frame.clientWidth) this.#plot.setSize({ width: frame.clientWidth, height: HEIGHT });
    }).observe(frame);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#plot.redraw());
    frame.addEventListener("keydown", (event) => this.#step(event));
    frame.addEventListener("blur", () => this.#plot.setCursor({ left: -10, top: -10 }));
  }

  /** @param {Sample[]} samples */
  show(samples) {
    const columns = this.#spec.series.map(({ value, rare }, index) => {
      const values = samples.map(({ rates }) => rates && value(rates));
      const { button } = this.#legend[index];
      button.hidden = Boolean(rare) && !values.some(Boolean) && button !== document.activeElement;
      return button.hidden ? values.fill(null) : values;
    });
    this.#plot.setData([samples.map(({ at }) => at), ...columns]);
    this.#writeLegend(this.#plot);
  }

  /** @returns {uPlot.Options} */
  #options() {
    const { format, scale, series } = this.#spec;
    const axis = {
      stroke: () => colour("muted"),
      font: "11px system-ui, sans-serif",
      grid: { stroke: () => colour("grid"), width: 1 },
      ticks: { show: false },
    };
    return {
      width: 300,
      height: HEIGHT,
      padding: [8, 26, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: false }, points: { show: false }, sync: { key: "all" } },
      scales: { x: { range: (_, first, last) => [Math.min(first, last - SHORTEST_SECONDS), last] }, y: scale },
      axes: [
        { ...axis, size: 24, space: 85, values: (_, ticks) => ticks.map((at) => clock(at * 1000)) },
        { ...axis, ...(scale.distr ? DECADE_TICKS : {}), size: 54, space: 28, values: (_, ticks) => ticks.map(format) },
      ],
      series: [
        {},
        ...series.map((one) => ({
          stroke: () => colour(one.colour),
          fill: one.look === "area" ? () => `${colour(one.colour)}1f` : undefined,
          dash: one.look === "limit" ? [5, 4] : undefined,
          auto: one.look !== "limit",
          width: 1.5,
          points: { show: false, size: 3, filter: lonePoints },
        })),
      ],
      hooks: { setCursor: [(plot) => this.#writeLegend(plot)] },
    };
  }

  /**
   * @param {Series} series
   * @param {number} index
   */
  #legendEntry(series, index) {
    const figure = element("b");
    const button = element("button", { type: "button", "aria-pressed": "true" }, `${series.label} `, figure);
    button.style.setProperty("--series", `var(--${series.colour})`);
    button.addEventListener("click", () => {
      const show = !this.#plot.series[index + 1].show;
      this.#plot.setSeries(index + 1, { show });
      button.setAttribute("aria-pressed", String(show));
    });
    return { button, figure };
  }

  /** @param {uPlot} plot */
  #writeLegend({ cursor, data: [times, ...columns] }) {
    const index = cursor.idx ?? times.length - 1;
    const when = cursor.idx == null || !times[index] ? "" : ` at ${clock(times[index] * 1000)}`;
    write(this.#moment, this.#spec.unit + when);
    this.#legend.forEach(({ figure }, series) => write(figure, this.#spec.format(columns[series][index])));
  }

  /** @param {KeyboardEvent} event */
  #step(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const times = this.#plot.data[0];
    if (!step || event.altKey || event.metaKey || !times.length) return;
    event.preventDefault();
    const last = times.length - 1;
    const index = (this.#plot.cursor.idx ?? last) + step * (event.shiftKey ? 10 : 1);
    this.#plot.setCursor({ left: this.#plot.valToPos(times[Math.max(0, Math.min(index, last))], "x"), top: 1 });
  }
}
