// What the controls have in common.

import { Refusal } from "./api.js";
import { keyed, write } from "./dom.js";
import { clock } from "./format.js";

/** @import { Scope, Tone } from "./types.js" */

/** How long good news stays in a form that also shows the live state, which may soon contradict it. */
const BRIEF_MS = 20_000;

/** @type {Map<HTMLFormElement, ReturnType<typeof setTimeout> | undefined>} Each form with a result, and what will clear it. */
const results = new Map();

/** Fires "acted" after each action, so that its effect shows without waiting for a poll. */
export const actions = new EventTarget();

/**
 * Runs one action at a time, and reports its end in the form's status line. Buttons stay enabled,
 * since disabling one would lose the keyboard's place.
 * @param {HTMLFormElement} form
 * @param {() => Promise<[text: string, tone?: Tone]>} action
 */
export async function act(form, action) {
  const result = form.querySelector("[role=status]");
  if (!result || form.getAttribute("aria-busy") === "true") return;
  form.setAttribute("aria-busy", "true");
  clearResult(form);
  write(result, "Asking…");
  const [text, tone] = await action().catch(describeFailure);
  write(result, `${clock(Date.now())} · ${text}`, tone);
  results.set(form, "brief" in form.dataset && !tone ? setTimeout(clearResult, BRIEF_MS, form) : undefined);
  form.removeAttribute("aria-busy");
  actions.dispatchEvent(new Event("acted"));
}

/**
 * @param {unknown} error
 * @returns {[string, Tone]}
 */
function describeFailure(error) {
  const unknown = "The sidecar didn't answer, so this may or may not have happened.";
  return [error instanceof Refusal ? `${error.message}.` : unknown, "bad"];
}

/** @param {HTMLFormElement} form */
function clearResult(form) {
  clearTimeout(results.get(form));
  if (!results.delete(form)) return;
  for (const part of form.querySelectorAll("[role=status], .result")) part.replaceChildren();
}

/** After a restart, they are about another process. */
export function clearResults() {
  for (const form of results.keys()) clearResult(form);
}

/**
 * @param {HTMLFormElement} form
 * @param {(button: HTMLElement | null) => Promise<[text: string, tone?: Tone]>} action
 */
export function onSubmit(form, action) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    act(form, () => action(event.submitter));
  });
  // The sidecar may answer before a double click ends, and its second half would be a new order.
  form.addEventListener("click", (event) => {
    if (event.detail > 1 && event.target instanceof HTMLButtonElement) event.preventDefault();
  });
  // Beside changed fields, a result would seem to be about them.
  form.addEventListener("input", () => clearResult(form));
}

/**
 * The empty name stands for all tables. A chosen table stays on offer after a reload removes it,
 * or an order for that one would silently become an order for all.
 * @param {HTMLSelectElement} select
 * @param {string[]} names
 */
export function offerTables(select, names) {
  const gone = select.value && !names.includes(select.value) ? [select.value] : [];
  keyed(select, [...names, ...gone], (name) => new Option(name || "all tables", name));
}

/** @param {boolean} inFleet */
export function willReach(inFleet) {
  return inFleet ? "This is for every sidecar of the fleet." : "This is for this sidecar only.";
}

/** @param {Scope} scope */
export function reached(scope) {
  return scope === "fleet" ? "the whole fleet" : "this sidecar only";
}
