// Asks for the admin token.

import { forgetToken, setToken } from "./api.js";
import { byId, write } from "./dom.js";

const form = byId("login", HTMLFormElement);
const input = byId("token", HTMLInputElement);

/** Resolves when one has been entered, right or wrong. */
export async function askForToken() {
  write(byId("login-result", HTMLElement), forgetToken() ? "That token was refused." : "", "bad");
  form.hidden = false;
  input.focus();
  await new Promise((resolve) => {
    form.onsubmit = (event) => {
      event.preventDefault();
      resolve(null);
    };
  });
  setToken(input.value.trim());
  input.value = "";
}

export function hideLogin() {
  form.hidden = true;
}
