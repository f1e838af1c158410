// Why each table's reads have missed, which tells what would help: memory, a longer TTL or a warm-up.

import { byId, element, keyed, write } from "./dom.js";
import { count, percent } from "./format.js";

/** @import { MissCause, Status } from "./types.js" */

/** @type {MissCause[]} */
const CAUSES = ["never_loaded", "expired", "evicted", "changed", "flushed"];
const TITLES = ["Misses", "Never loaded", "Expired", "Evicted", "Changed", "Flushed"];

byId("miss-columns", HTMLElement).append(
  element("th", { scope: "col" }, "Name"),
  ...TITLES.map((title) => element("th", { scope: "col", class: "number" }, title)),
);

/** @param {Status} status */
export function showMisses({ tables }) {
  const missed = Object.entries(tables)
    .map(([name, table]) => ({ name, counts: CAUSES.map((cause) => table.miss_causes?.[cause] ?? 0) }))
    .filter(({ counts }) => counts.some(Boolean));
  byId("misses", HTMLElement).hidden = !missed.length;
  const rows = keyed(byId("miss-rows", HTMLElement), missed.map(({ name }) => name), createRow);
  missed.forEach(({ counts }, row) => {
    const total = counts.reduce((sum, one) => sum + one);
    const texts = [count(total), ...counts.map((one) => percent(one / total))];
    texts.forEach((text, column) => write(rows[row].cells[column + 1], text));
  });
}

/** @param {string} name */
function createRow(name) {
  const cells = TITLES.map(() => element("td", { class: "number" }));
  return element("tr", {}, element("th", { scope: "row" }, element("span", {}, name)), ...cells);
}
