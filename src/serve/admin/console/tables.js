// A line for each table, and notes on those that need attention.

import { byId, element, keyed, write, writeList } from "./dom.js";
import { bytes, count, duration, percent, rate } from "./format.js";

/** @import { Rates, Traffic } from "./rates.js" */
/** @import { Status, Table, Tone } from "./types.js" */

/**
 * @typedef {object} Column
 * @property {string} title
 * @property {boolean} [number]
 * @property {(table: Table, traffic?: Traffic) => [text: string, tone?: Tone]} cell
 */

const COVERAGE = { keys: "by key", table: "whole table", none: "none" };
/** @type {Record<Table["feed"]["state"], Tone>} */
const FEED_TONES = { live: "good", silent: "bad", off: "" };

/** @type {Column[]} */
const COLUMNS = [
  { title: "State", cell: state },
  { title: "Reads/s", number: true, cell: (_, traffic) => [rate(traffic?.total)] },
  { title: "Hits", number: true, cell: (_, traffic) => [percent(traffic?.hitRatio)] },
  { title: "Waiting", number: true, cell: (table) => [count(table.waiting)] },
  { title: "Rows", number: true, cell: (table) => [count(table.entries)] },
  { title: "Memory", number: true, cell: (table) => [bytes(table.bytes)] },
  { title: "Feed", cell: ({ feed }) => [feed.state, FEED_TONES[feed.state]] },
  { title: "Coverage", cell: ({ feed }) => [COVERAGE[feed.coverage], feed.coverage === "keys" ? "" : "warn"] },
  { title: "Lag", number: true, cell: ({ feed }) => [duration(feed.lag_ms && feed.lag_ms / 1000)] },
  { title: "Filter", cell: ({ filter }) => [filter.state === "ready" ? `ready, ${rate(filter.keys)} keys` : filter.state] },
];

/** @param {Column} column */
const alignment = (column) => ({ class: column.number ? "number" : "" });

byId("table-columns", HTMLElement).append(
  element("th", { scope: "col" }, "Name"),
  ...COLUMNS.map((column) => element("th", { scope: "col", ...alignment(column) }, column.title)),
);

/**
 * @param {Status} status
 * @param {Rates | null} rates
 */
export function showTables(status, rates) {
  const tables = Object.entries(status.tables);
  const rows = keyed(byId("table-rows", HTMLElement), Object.keys(status.tables), createRow);
  tables.forEach(([name, table], row) => {
    COLUMNS.forEach(({ cell }, column) => write(rows[row].cells[column + 1], ...cell(table, rates?.tables.get(name))));
  });
  writeList(byId("table-notes", HTMLElement), [...tables.flatMap(notes), ...documentNotes(status)]);
}

/** @param {string} name */
function createRow(name) {
  const cells = COLUMNS.map((column) => element("td", alignment(column)));
  return element("tr", {}, element("th", { scope: "row" }, element("span", {}, name)), ...cells);
}

/** @type {Column["cell"]} */
function state({ problem, breaker, mode }) {
  if (problem) return ["unavailable", "bad"];
  if (mode !== "auto") return [mode, "warn"];
  return breaker === "open" ? ["breaker open", "bad"] : ["serving"];
}

/** @param {[string, Table]} table */
function notes([name, { problem, feed, audit }]) {
  /** @type {[string, Tone][]} */
  const lines = [];
  if (problem) lines.push([`${name} can't be served: ${problem}`, "bad"]);
  if (audit.mismatches) {
    lines.push([`${name}: ${count(audit.mismatches)} of ${count(audit.checked)} audited hits were wrong`, "bad"]);
  }
  if (feed.warning && feed.warning !== feed.advice) lines.push([`${name}: ${feed.warning}`, "warn"]);
  if (feed.advice) lines.push([`${name} is not followed by key: ${feed.advice}`, "warn"]);
  return lines;
}

/**
 * @param {Status} status
 * @returns {[string, Tone][]}
 */
function documentNotes({ documents: { confirmed, transaction, mixed } }) {
  const total = confirmed + transaction + mixed;
  if (!total) return [];
  const text = `Of ${count(total)} documents, ${count(transaction)} were read in a transaction and ${count(mixed)} were marked as mixed`;
  return [[text, mixed ? "warn" : ""]];
}
