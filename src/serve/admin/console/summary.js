// The row of headline figures.

import { byId, element, keyed, write } from "./dom.js";
import { bytes, count, counted, duration, percent, rate } from "./format.js";

/** @import { Rates } from "./rates.js" */
/** @import { Status, Tone } from "./types.js" */
/** @typedef {[value: string, detail: string, tone?: Tone]} Tile */

/**
 * @param {Status} status
 * @param {Rates | null} rates
 */
export function showSummary({ database, memory, shared }, rates) {
  const refused = rates?.traffic.outcomes.refused;
  /** @type {Record<string, Tile>} */
  const tiles = {
    "Reads a second": [
      rate(rates?.traffic.total),
      refused ? `${rate(refused)} refused` : `p99 ${duration(rates?.p99)}`,
      refused ? "bad" : "",
    ],
    "Hit ratio": [percent(rates?.traffic.hitRatio), `${counted(memory.entries, "row")} held`],
    "Queries a second":
      database.breaker === "open"
        ? [rate(rates?.queries), "the breaker is open", "bad"]
        : [rate(rates?.queries), `of ${rate(database.budget)} · ${database.running}/${database.concurrency_limit} running`],
    Memory: [bytes(memory.used_bytes), `of ${bytes(memory.max_bytes)} · ${rate(memory.evictions)} evicted`],
  };
  if (shared) {
    tiles["Shared tier"] = [
      shared.connected ? "connected" : "lost",
      `${counted(shared.members, "sidecar")} · ${count(shared.failures)} failed`,
      shared.connected ? "" : "bad",
    ];
  }
  const shown = keyed(byId("summary", HTMLElement), Object.keys(tiles), createTile);
  Object.values(tiles).forEach(([value, detail, tone], index) => {
    write(shown[index].children[1], value, tone);
    write(shown[index].children[2], detail);
  });
}

/** @param {string} title */
function createTile(title) {
  const parts = [element("dt", {}, title), element("dd", { class: "value" }), element("dd", { class: "detail" })];
  return element("div", { class: "panel" }, ...parts);
}
