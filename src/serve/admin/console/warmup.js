// Starting warm-ups, their progress, and cancelling them.

import { call } from "./api.js";
import { byId, element, keyed, write } from "./dom.js";
import { act, offerTables, onSubmit } from "./form.js";
import { count, counted } from "./format.js";

/** @import { Job, Status } from "./types.js" */

/** Older ones show only while they run. */
const RECENT = 3;

const form = byId("warmup", HTMLFormElement);
const table = byId("warmup-table", HTMLSelectElement);

onSubmit(form, async () => {
  /** @type {Job} */
  const job = JSON.parse(await call("POST", "warmup", { table: table.value || undefined }));
  return [`Started warm-up ${job.id}.`];
});

/** @param {Status} status */
export function showWarmups({ tables, warmups }) {
  offerTables(table, ["", ...Object.keys(tables)]);
  const jobs = [...warmups].reverse().filter((job, age) => age < RECENT || job.state === "running");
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
function showJob(item, { id, table, state, rows, total, detail }) {
  const [text, progress, cancel] = item.children;
  const running = state === "running";
  const amount = running ? `${count(rows)} of about ${count(total)}` : counted(rows, "row");
  const why = detail ? ` (${detail})` : "";
  write(text, `#${id} ${table ?? "all tables"}: ${state}, ${amount}${why}`, state === "failed" ? "bad" : "");
  progress.setAttribute("value", String(state === "done" ? 1 : rows / Math.max(total, 1)));
  progress.classList.toggle("running", running);
  // Keeps the keyboard's place when the button goes.
  if (!running && cancel === document.activeElement) item.focus();
  cancel.toggleAttribute("hidden", !running);
}
