// The level and why, what else is wrong, which sidecar this is, and the notice below them.

import { byId, write, writeList } from "./dom.js";
import { duration } from "./format.js";

/** @import { Status, Tone } from "./types.js" */

/** @type {Record<Status["level"], Tone>} */
const TONES = { normal: "good", jitter: "warn", warning: "warn", error: "bad", critical: "bad" };

/** @param {Status} status */
export function showHeader({ level, reason, troubles, ready, database, version, uptime_seconds }) {
  writeVerdict(level, TONES[level], ready ? reason : `${reason}; not ready: warming up, or shutting down`);
  // The first trouble is the reason, unless the database's health is worse.
  const others = troubles.filter((trouble) => !reason.includes(trouble));
  writeList(byId("troubles", HTMLElement), others.map((trouble) => [trouble, "warn"]));
  write(byId("identity", HTMLElement), `${database.url} · v${version} · up ${duration(uptime_seconds)}`);
}

/**
 * For when there is no status to show.
 * @param {string} verdict
 * @param {Tone} tone
 */
export function showVerdict(verdict, tone) {
  writeVerdict(verdict, tone, "");
  writeList(byId("troubles", HTMLElement), []);
}

/**
 * @param {string} verdict
 * @param {Tone} tone
 * @param {string} reason
 */
function writeVerdict(verdict, tone, reason) {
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
