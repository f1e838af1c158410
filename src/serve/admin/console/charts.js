// Which charts there are, and the history that they draw.

import { Chart } from "./chart.js";
import { byId } from "./dom.js";
import { duration, percent, rate } from "./format.js";

/** @import { Sample, Series, Spec } from "./chart.js" */
/** @import { Rates } from "./rates.js" */

const KEPT_SECONDS = 600;

/** @type {uPlot.Scale} */
const FROM_ZERO = { range: (_, _least, most) => [0, Math.max(most * 1.08, 4)] };

/**
 * Makes room for the budget only once the load is near it. A far one would flatten the load.
 * @type {uPlot.Scale}
 */
const UP_TO_BUDGET = {
  range: ({ data: [, , budgets] }, _least, most) => {
    const budget = budgets[budgets.length - 1] ?? 0;
    return [0, Math.max(most * 1.08, budget <= most * 3 ? budget * 1.08 : 0, 4)];
  },
};

/** @type {uPlot.Scale} */
const DECADES = {
  distr: 3,
  range: (_, least, most) => [
    10 ** Math.floor(Math.log10(Math.min(least || 1, 1e-5))),
    10 ** Math.ceil(Math.log10(Math.max(most, 1e-3))),
  ],
};

/** @type {(label: string, colour: string, more?: Partial<Series>) => Series} */
const outcome = (label, colour, more = { rare: true }) => ({
  label,
  colour,
  value: (rates) => rates.traffic.outcomes[label],
  ...more,
});

/** @type {Spec[]} */
const SPECS = [
  {
    title: "Traffic",
    unit: "keys a second",
    format: rate,
    scale: FROM_ZERO,
    series: [
      outcome("hit", "blue", { look: "area" }),
      outcome("negative", "green"),
      outcome("filter", "teal"),
      outcome("shared", "violet"),
      outcome("collapsed", "sand"),
      outcome("miss", "orange", {}),
      outcome("bypass", "slate"),
      outcome("stale", "yellow"),
      outcome("fallback", "pink"),
      outcome("refused", "red"),
    ],
  },
  {
    title: "Hit ratio",
    unit: "fresh answers from memory",
    format: percent,
    scale: { range: [0, 1] },
    series: [{ label: "all tables", colour: "teal", look: "area", value: (rates) => rates.traffic.hitRatio }],
  },
  {
    title: "Latency",
    unit: "within the sidecar",
    format: duration,
    scale: DECADES,
    series: [
      { label: "p50", colour: "blue", value: (rates) => rates.p50 },
      { label: "p99", colour: "violet", value: (rates) => rates.p99 },
      { label: "query p99", colour: "orange", value: (rates) => rates.databaseP99 },
    ],
  },
  {
    title: "Database load",
    unit: "queries a second",
    format: rate,
    scale: UP_TO_BUDGET,
    series: [
      { label: "queries", colour: "orange", look: "area", value: (rates) => rates.queries },
      { label: "budget", colour: "slate", look: "limit", value: (rates) => rates.budget },
      { label: "failed", colour: "red", rare: true, value: (rates) => rates.failures },
    ],
  },
];

const charts = SPECS.map((spec) => new Chart(byId("charts", HTMLElement), spec));

/** @type {Sample[]} */
let samples = [];

/** @param {Rates | null} rates Null leaves a gap. */
export function chart(rates) {
  const at = Date.now() / 1000;
  // The second test keeps time in order if the clock is set back.
  draw([...samples.filter((sample) => sample.at > at - KEPT_SECONDS && sample.at < at), { at, rates }]);
}

/** @param {Sample[]} history It takes the place of the samples of the same time. */
export function chartHistory(history) {
  if (!history.length) return;
  const before = samples.filter(({ at }) => at < history[0].at);
  const after = samples.filter(({ at }) => at > history[history.length - 1].at);
  draw([...before, ...history, ...after]);
}

/** @param {Sample[]} all */
function draw(all) {
  samples = all;
  for (const one of charts) one.show(samples);
}
