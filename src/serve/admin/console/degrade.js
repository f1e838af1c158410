// The degrade switch. Its position is shown apart from the form, which a poll never touches.

import { call } from "./api.js";
import { confirmed } from "./confirm.js";
import { byId, writeList } from "./dom.js";
import { offerTables, onSubmit, reached, willReach } from "./form.js";
import { clock } from "./format.js";

/** @import { Moved, Setting, Status, Tone } from "./types.js" */

const form = byId("degrade", HTMLFormElement);
const table = byId("degrade-table", HTMLSelectElement);
const expiry = byId("degrade-expiry", HTMLSelectElement);

/** @type {Status | undefined} */
let status;

// An expiry that was chosen for an emergency is not meant for the way back.
form.addEventListener("change", ({ target }) => {
  if (target instanceof HTMLInputElement && target.value === "auto") expiry.value = "";
});

onSubmit(form, async () => {
  const order = {
    mode: new FormData(form).get("mode"),
    table: table.value || undefined,
    expires_in: expiry.value || undefined,
  };
  const question = `Move ${order.table ?? "all tables"} to ${order.mode}?`;
  const lasts = order.expires_in ? `It expires ${expiry.selectedOptions[0].text}.` : "It never expires.";
  const apart = order.table ? [] : Object.keys(status?.switch.tables ?? {});
  const replaces = apart.length ? ` It replaces the position of ${apart.join(", ")}.` : "";
  const consequence = `${willReach(Boolean(status?.shared))} ${lasts}${replaces}`;
  if (!(await confirmed(question, consequence, "Move"))) return ["The switch was not moved."];
  /** @type {Moved} */
  const moved = JSON.parse(await call("PUT", "degrade", order));
  expiry.value = "";
  const done = `Set ${moved.table ?? "all tables"} to ${moved.mode}. It reached ${reached(moved.scope)}.`;
  return moved.saved ? [done] : [`${done} It couldn't be saved in data_dir, so a restart will undo it.`, "warn"];
});

/** @param {Status} latest */
export function showSwitch(latest) {
  status = latest;
  const { switch: whole, tables } = latest;
  offerTables(table, ["", ...Object.keys(tables)]);
  const apart = Object.entries(whole.tables).map(([name, setting]) => position(`${name} is`, setting));
  const rest = position(apart.length ? "Other tables are" : "All tables are", whole);
  writeList(byId("positions", HTMLElement), [...apart, rest]);
}

/**
 * @param {string} subject
 * @param {Setting} setting
 * @returns {[string, Tone]}
 */
function position(subject, { mode, expires_at_ms: until }) {
  const day = until && until - Date.now() > 86_400_000 ? `${new Date(until).toDateString()} ` : "";
  return [`${subject} on ${mode}${until ? ` until ${day}${clock(until)}` : ""}.`, mode === "auto" ? "good" : "warn"];
}
