// Calls to the admin API. Paths are relative, so that a proxy may put the console under a prefix.

const TOKEN = "seawall.token";
const PATIENCE_MS = 4000;

/** The sidecar answered, and said no. */
export class Refusal extends Error {
  /**
   * @param {Response} response
   * @param {{type?: string, title?: string, detail?: string, index?: number}} problem
   */
  constructor(response, { type, title, detail, index }) {
    super(title ? `${title}: ${detail}` : `HTTP ${response.status}`);
    this.status = response.status;
    this.kind = type?.split(":").at(-1);
    /** Which of the request's ids is at fault. */
    this.index = index;
  }
}

/** Fires "token" when one is entered. */
export const session = new EventTarget();

export function token() {
  return sessionStorage.getItem(TOKEN);
}

/** @param {string} entered */
export function setToken(entered) {
  sessionStorage.setItem(TOKEN, entered);
  session.dispatchEvent(new Event("token"));
}

export function forgetToken() {
  sessionStorage.removeItem(TOKEN);
}

/**
 * Gives the answer unparsed, since parsing would round a row's big numbers.
 * @param {string} method
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<string>}
 */
export async function call(method, path, body) {
  const headers = new Headers(body && { "Content-Type": "application/json" });
  const sent = token();
  if (sent) headers.set("Authorization", `Bearer ${sent}`);
  const response = await fetch(`admin/${path}`, {
    method,
    headers,
    body: body && JSON.stringify(body),
    cache: "no-store",
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  // A token that was entered meanwhile must not be blamed for the refusal of the one before.
  if (response.status === 401 && token() && token() !== sent) return call(method, path, body);
  if (!response.ok) throw new Refusal(response, await response.json().catch(() => ({})));
  return response.text();
}
