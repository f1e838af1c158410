// Asks before an order that could hurt.

import { byId, write } from "./dom.js";

const dialog = byId("confirm", HTMLDialogElement);
const yes = byId("confirm-yes", HTMLButtonElement);

byId("confirm-no", HTMLButtonElement).addEventListener("click", () => dialog.close());
yes.addEventListener("click", (event) => {
  // The second half of a double click may land here, before the question has been read.
  if (event.detail < 2) dialog.close("yes");
});

/**
 * The focus starts on Cancel, so that a second Enter does no harm.
 * @param {string} question
 * @param {string} consequence
 * @param {string} verb The label of the button that agrees.
 * @returns {Promise<boolean>}
 */
export function confirmed(question, consequence, verb) {
  write(byId("confirm-question", HTMLElement), question);
  write(byId("confirm-consequence", HTMLElement), consequence);
  write(yes, verb);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}
