// Calls to the admin API. Paths are relative, so that a proxy may put the console under a prefix.

const TOKEN = "seawall.token";
const PATIENCE_MS = 4000;

/** The sidecar answered, and said no. */
export class Refusal extends Error {
  /**
   * @param {Response} response
   * @param {{type?: string, title?: string, detail?: string}} problem
   */
  constructor(response, { type, title, detail }) {
    super(title ? `${title}: ${detail}` : `HTTP ${response.status}`);
    this.status = response.status;
    this.kind = type?.split(":").at(-1);
  }
}

/** @param {string} token */
export function setToken(token) {
  sessionStorage.setItem(TOKEN, token);
}

/** Returns whether there was one. */
export function forgetToken() {
  const had = sessionStorage.getItem(TOKEN) !== null;
  sessionStorage.removeItem(TOKEN);
  return had;
}

/**
 * Gives the answer unparsed, since parsing would round a row's big numbers.
 * @param {string} method
 * @param {string} path
 * @param {object} [body]
 */
export async function call(method, path, body) {
  const headers = new Headers(body && { "Content-Type": "application/json" });
  const token = sessionStorage.getItem(TOKEN);
  if (token) headers.set("Authorization", `Bearer ${token}`);
  const response = await fetch(`admin/${path}`, {
    method,
    headers,
    body: body && JSON.stringify(body),
    cache: "no-store",
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  if (!response.ok) throw new Refusal(response, await response.json().catch(() => ({})));
  return response.text();
}
