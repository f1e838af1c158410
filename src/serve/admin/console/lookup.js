// Looks at one key's entry, or drops it. Neither reads the database.

import { call, Refusal } from "./api.js";
import { byId, element, keyed } from "./dom.js";
import { offerTables, onSubmit, reached } from "./form.js";
import { duration } from "./format.js";
import { members, objects } from "./json.js";

/** @import { Dropped, Entry, Status, Tone } from "./types.js" */

const table = byId("lookup-table", HTMLSelectElement);
const key = byId("lookup-key", HTMLElement);
const row = byId("row", HTMLElement);

/** @type {Status["tables"]} */
let tables = {};

table.addEventListener("change", showKeyFields);

onSubmit(byId("lookup", HTMLFormElement), async (button) => {
  const parts = [table.value, ...[...key.querySelectorAll("input")].map((input) => input.value)];
  // A browser resolves these even when they are encoded, and the request would name something else.
  if (parts.some((part) => part === "." || part === "..")) {
    return ["A browser can't send . or .. as a key. Use curl --path-as-is.", "bad"];
  }
  const path = `cache/${parts.map(encodeURIComponent).join("/")}`;
  const name = parts.join("/");
  if (button?.id !== "drop") return lookUp(path, name);
  /** @type {Dropped} */
  const { entries, scope } = JSON.parse(await call("DELETE", path));
  const done = entries ? `Dropped ${name}.` : `This sidecar held no row for ${name}.`;
  return [`${done} The order reached ${reached(scope)}.`];
});

/** @param {Status} status */
export function showLookup(status) {
  tables = status.tables;
  offerTables(table, Object.keys(tables));
  showKeyFields();
}

/** Only a list of a whole table has none, because a DELETE with no key drops all of a table's entries. */
function showKeyFields() {
  const shown = tables[table.value];
  keyed(key, shown && !shown.problem ? shown.key : ["key"], (column) =>
    element("label", {}, column, element("input", { required: "", autocomplete: "off", spellcheck: "false" })),
  );
}

/**
 * @param {string} path
 * @param {string} name
 * @returns {Promise<[string, Tone?]>}
 */
async function lookUp(path, name) {
  let answer;
  try {
    answer = await call("GET", path);
  } catch (error) {
    if (error instanceof Refusal && error.kind === "absent") return [`${name} is not in memory. The database wasn't asked.`];
    throw error;
  }
  const entry = members(answer).get("row") ?? "{}";
  // A list's rows are numbered, and a row's columns named.
  const lines = entry.startsWith("[") ? objects(entry).map((source, place) => [`${place + 1}`, source]) : members(entry);
  for (const [column, source] of lines) row.append(element("dt", {}, column), valueOf(source));
  /** @type {Entry} */
  const { ttl_ms: ttl, age_ms: age, pinned } = JSON.parse(answer);
  const loaded = `Loaded ${duration(age / 1000)} ago${pinned ? "; an operator set its expiry" : ""}.`;
  if (ttl === null) return [`${name} never expires. ${loaded}`];
  if (ttl < 0) return [`${name} has been stale for ${duration(-ttl / 1000)}. ${loaded}`, "warn"];
  return [`${name} is fresh for ${duration(ttl / 1000)}. ${loaded}`];
}

/**
 * The style sheet puts text in quotes, so that "null" and "7" can't pass for NULL and 7.
 * @param {string} source
 */
function valueOf(source) {
  if (source.startsWith('"')) return element("dd", { class: "text" }, JSON.parse(source));
  return element("dd", { class: "literal" }, source === "null" ? "NULL" : source);
}
