// What the three controls have in common.

import { Refusal } from "./api.js";
import { keyed, write } from "./dom.js";

/** @import { Scope, Tone } from "./types.js" */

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
  write(result, "Asking…");
  try {
    write(result, ...(await action()));
  } catch (error) {
    const unknown = "The sidecar didn't answer, so this may or may not have happened.";
    write(result, error instanceof Refusal ? `${error.message}.` : unknown, "bad");
  }
  form.removeAttribute("aria-busy");
  actions.dispatchEvent(new Event("acted"));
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

/** @param {Scope} scope */
export function reached(scope) {
  return scope === "fleet" ? "the whole fleet" : "this sidecar only";
}
