// Asks for a token, and forgets it again.

import { forgetToken, setToken, token } from "./api.js";
import { byId, write } from "./dom.js";

const login = byId("login", HTMLFormElement);
const input = byId("token", HTMLInputElement);
const result = byId("login-result", HTMLElement);
const readLogin = byId("read-login", HTMLFormElement);
const logout = byId("logout", HTMLButtonElement);

takeTokens(login, input, result);
takeTokens(readLogin, byId("read-token", HTMLInputElement), byId("read-login-result", HTMLElement));
logout.hidden = !token();

logout.addEventListener("click", () => {
  forgetToken();
  // Leaves no row or key behind in the page.
  location.reload();
});

/**
 * @param {HTMLFormElement} form
 * @param {HTMLInputElement} field
 * @param {HTMLElement} status
 */
function takeTokens(form, field, status) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    write(status, "It will be tried as soon as the sidecar answers.");
    setToken(field.value.trim());
    field.value = "";
    logout.hidden = false;
  });
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement} status
 */
function ask(form, status) {
  write(status, token() ? "That token was refused." : "", "bad");
  forgetToken();
  logout.hidden = true;
  form.hidden = false;
}

export function askForToken() {
  ask(login, result);
  input.focus();
}

export function hideLogin() {
  login.hidden = true;
}

/** A sidecar with no admin token still keeps its keys and rows for those who may read them. */
export function askForReadToken() {
  ask(readLogin, byId("read-login-result", HTMLElement));
}

export function hideReadToken() {
  readLogin.hidden = true;
}
