// The level and why, which sidecar this is, and the notice below them.

import { byId, write } from "./dom.js";
import { duration } from "./format.js";

/** @import { Status, Tone } from "./types.js" */

/** @type {Record<Status["level"], Tone>} */
const TONES = { normal: "good", jitter: "warn", warning: "warn", error: "bad", critical: "bad" };

/** @param {Status} status */
export function showHeader({ level, reason, ready, database, version, uptime_seconds }) {
  showVerdict(level, TONES[level], ready ? reason : `${reason}; not ready: warming up, or shutting down`);
  write(byId("identity", HTMLElement), `${database.url} · v${version} · up ${duration(uptime_seconds)}`);
}

/**
 * @param {string} verdict
 * @param {Tone} tone
 */
export function showVerdict(verdict, tone, reason = "") {
  write(byId("level", HTMLElement), verdict, tone);
  write(byId("reason", HTMLElement), reason);
  document.title = `${verdict} · Seawall · ${location.host}`;
}

/**
 * @param {string} text
 * @param {Tone} [tone]
 */
export function showNotice(text, tone) {
  write(byId("notice", HTMLElement), text, tone);
}
