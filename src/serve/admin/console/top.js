// The keys that are read most, and missed most.

import { call, Refusal, session } from "./api.js";
import { byId, element, keyed, write } from "./dom.js";
import { offerTables } from "./form.js";
import { count } from "./format.js";
import { askForReadToken, hideReadToken } from "./login.js";

/** @import { CountedKey, Status } from "./types.js" */

const SHOWN = 10;
const REFRESH_MS = 3000;
const MEASURES = ["reads", "misses"];

const table = byId("top-table", HTMLSelectElement);
const note = byId("top-note", HTMLElement);

/** When to ask next. Never, while a token is lacking. */
let due = 0;
/** Numbers the requests, so that a slow answer about another table is not shown. */
let latest = 0;

table.addEventListener("change", refresh);
session.addEventListener("token", () => (due = 0));

/** @param {Status} status */
export function showTop({ tables }) {
  offerTables(table, ["", ...Object.keys(tables)]);
  if (performance.now() >= due) refresh();
}

async function refresh() {
  const request = ++latest;
  due = performance.now() + REFRESH_MS;
  try {
    const lists = await Promise.all(MEASURES.map(fetchKeys));
    if (request !== latest) return;
    hideReadToken();
    showLists(lists, lists.flat().length ? "" : "Nothing has been read lately.");
  } catch (error) {
    if (request !== latest) return;
    const lacksToken = error instanceof Refusal && error.status === 401;
    if (lacksToken) {
      due = Infinity;
      askForReadToken();
    }
    const why = error instanceof Refusal ? `${error.message}.` : "The sidecar didn't answer.";
    showLists([[], []], lacksToken ? "Keys are shown only with a token." : why);
  }
}

/**
 * @param {string} by
 * @returns {Promise<CountedKey[]>}
 */
async function fetchKeys(by) {
  const query = new URLSearchParams(table.value ? { by, table: table.value } : { by });
  return JSON.parse(await call("GET", `top?${query}`)).keys.slice(0, SHOWN);
}

/**
 * @param {CountedKey[][]} lists One for each measure.
 * @param {string} remark
 */
function showLists(lists, remark) {
  write(note, remark);
  lists.forEach((keys, measure) => {
    const list = byId(`top-${MEASURES[measure]}`, HTMLElement);
    const items = keyed(list, Object.keys(keys), () => element("li", {}, element("span"), element("b")));
    keys.forEach((counted, place) => {
      write(items[place].children[0], counted.key ? `${counted.table}/${counted.key}` : counted.table);
      write(items[place].children[1], count(counted.count));
    });
  });
}
