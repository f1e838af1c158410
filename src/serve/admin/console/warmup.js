// Starting warm-ups, their progress, and cancelling them.

import { call, Refusal } from "./api.js";
import { byId, element, keyed, write } from "./dom.js";
import { act, offerTables, onSubmit } from "./form.js";
import { count, counted } from "./format.js";
import { parseIds } from "./ids.js";

/** @import { Job, Status } from "./types.js" */

/** Older ones show only while they run. */
const RECENT = 3;
/** The same order again within this long is a slip, such as Enter pressed twice. */
const REPEAT_MS = 1500;

const form = byId("warmup", HTMLFormElement);
const table = byId("warmup-table", HTMLSelectElement);
const idList = byId("warmup-ids", HTMLTextAreaElement);

/** @type {Status["tables"]} */
let tables = {};
/** @type {{order: string, at: number, id: number} | undefined} */
let last;

onSubmit(form, async () => {
  const ids = parseIds(idList.value, tables[table.value]?.key.length ?? 1);
  if (ids.length && !table.value) return ["Choose the table that these ids are of.", "bad"];
  const order = { table: table.value || undefined, ids: ids.length ? ids.map(({ parts }) => parts) : undefined };
  try {
    return [`Started warm-up ${await startOnce(order)}${ids.length ? ` of ${counted(ids.length, "id")}` : ""}.`];
  } catch (error) {
    if (!(error instanceof Refusal) || error.index === undefined) throw error;
    return [`Line ${ids[error.index].line}: ${error.message}.`, "bad"];
  }
});

/**
 * Gives the job's number.
 * @param {object} order
 */
async function startOnce(order) {
  const text = JSON.stringify(order);
  if (last?.order === text && performance.now() - last.at < REPEAT_MS) return last.id;
  /** @type {Job} */
  const { id } = JSON.parse(await call("POST", "warmup", order));
  last = { order: text, at: performance.now(), id };
  return id;
}

/** @param {Status} status */
export function showWarmups(status) {
  tables = status.tables;
  offerTables(table, ["", ...Object.keys(tables)]);
  const jobs = [...status.warmups].reverse().filter((job, age) => age < RECENT || job.state === "running");
  const items = keyed(byId("jobs", HTMLElement), jobs.map((job) => String(job.id)), createItem);
  jobs.forEach((job, index) => showJob(items[index], job));
}

/** @param {string} id */
function createItem(id) {
  const cancel = element("button", { type: "button", "aria-label": `Cancel warm-up ${id}` }, "Cancel");
  cancel.addEventListener("click", () =>
    act(form, async () => {
      /** @type {Job} */
      const job = JSON.parse(await call("DELETE", `warmup/${id}`));
      return [job.state === "cancelled" ? `Cancelled warm-up ${id}. Its rows stay.` : `Warm-up ${id} had already ended.`];
    }),
  );
  return element("li", { tabindex: "-1" }, element("span"), element("progress", { "aria-label": `Warm-up ${id}` }), cancel);
}

/**
 * @param {HTMLElement} item
 * @param {Job} job
 */
function showJob(item, job) {
  const { id, table, state, rows, total } = job;
  const [text, progress, cancel] = item.children;
  const running = state === "running";
  const tone = state === "failed" ? "bad" : isPaused(job) ? "warn" : "";
  write(text, `#${id} ${table ?? "all tables"}: ${describe(job)}`, tone);
  progress.setAttribute("value", String(state === "done" ? 1 : rows / Math.max(total, 1)));
  progress.classList.toggle("running", running && !isPaused(job));
  // Keeps the keyboard's place when the button goes.
  if (!running && cancel === document.activeElement) item.focus();
  cancel.toggleAttribute("hidden", !running);
}

/**
 * A running job has a detail only to say why it is paused.
 * @param {Job} job
 */
function isPaused({ state, detail }) {
  return state === "running" && detail !== null;
}

/** @param {Job} job */
function describe(job) {
  const { state, rows, total, restored, detail } = job;
  if (isPaused(job)) return `${detail}${rows ? `, after ${counted(rows, "row")}` : ""}`;
  if (state === "running") return total ? `running, ${count(rows)} of about ${count(total)}` : "starting";
  const loaded = counted(rows, "row");
  const amount = restored ? `${counted(restored, "row")} from the snapshot${rows ? ` and ${loaded} loaded` : ""}` : loaded;
  return `${state}, ${amount}${detail ? ` (${detail})` : ""}`;
}
