// Drops all of one table's entries.

import { call } from "./api.js";
import { confirmed } from "./confirm.js";
import { byId } from "./dom.js";
import { offerTables, onSubmit, reached, willReach } from "./form.js";
import { counted } from "./format.js";

/** @import { Dropped, Status } from "./types.js" */

const table = byId("drop-table-name", HTMLSelectElement);
let inFleet = false;

onSubmit(byId("drop-table", HTMLFormElement), async () => {
  const name = table.value;
  const consequence = `Its reads will go to the database until it is warm again. ${willReach(inFleet)}`;
  if (!(await confirmed(`Drop every cached row of ${name}?`, consequence, "Drop"))) return ["Nothing was dropped."];
  /** @type {Dropped} */
  const { entries, scope } = JSON.parse(await call("DELETE", `cache/${encodeURIComponent(name)}`));
  return [`Dropped ${counted(entries, "row")} of ${name} here. It reached ${reached(scope)}.`];
});

/** @param {Status} status */
export function showDropTable({ tables, shared }) {
  inFleet = Boolean(shared);
  offerTables(table, Object.keys(tables));
}
