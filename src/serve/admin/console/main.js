// Polls the status, and hands it to each part of the page.

import { call, Refusal, session } from "./api.js";
import { chart, chartHistory } from "./charts.js";
import { showSwitch } from "./degrade.js";
import { byId } from "./dom.js";
import { showDropTable } from "./drop-table.js";
import { showForecast } from "./forecast.js";
import { actions, clearResults } from "./form.js";
import { clock } from "./format.js";
import { showHeader, showNotice, showVerdict } from "./header.js";
import { fetchHistory } from "./history.js";
import { askForToken, hideLogin } from "./login.js";
import { showLookup } from "./lookup.js";
import { showMisses } from "./misses.js";
import { ratesBetween } from "./rates.js";
import { showSummary } from "./summary.js";
import { showTables } from "./tables.js";
import { showTop } from "./top.js";
import { showWarmups } from "./warmup.js";

/** @import { Rates } from "./rates.js" */
/** @import { Status } from "./types.js" */

const POLL_MS = 1000;
const RESTART_NOTICE_SECONDS = 120;

const page = byId("console", HTMLElement);

/** @type {{status: Status, receivedAt: number, unixMs: number} | undefined} */
let last;
/** @type {Status | undefined} What the next rates are measured from. */
let baseline;
/** @type {Rates | null} */
let rates = null;
let restartNotice = "";

/**
 * An uptime that has grown by less than the time between two answers is another process's.
 * @param {Status} status
 * @param {number} askedAt
 */
function hasRestarted(status, askedAt) {
  return last && status.uptime_seconds < last.status.uptime_seconds + (0.9 * (askedAt - last.receivedAt)) / 1000;
}

/**
 * @param {Status} status
 * @param {number} askedAt
 */
function show(status, askedAt) {
  if (hasRestarted(status, askedAt)) {
    restartNotice = `The sidecar restarted at ${clock(Date.now() - status.uptime_seconds * 1000)}.`;
    baseline = undefined;
    clearResults();
  }
  last = { status, receivedAt: performance.now(), unixMs: Date.now() };
  hideLogin();
  page.hidden = false;
  page.classList.remove("lost");

  if (!baseline) {
    rates = null;
    baseline = status;
    // Without it the charts only start empty, and the next poll reports whatever is wrong.
    fetchHistory().then(chartHistory, () => {});
  } else if (status.uptime_seconds - baseline.uptime_seconds > POLL_MS / 2000) {
    // Not after every poll: one straight after an action spans too little time to give a fair rate.
    rates = ratesBetween(baseline, status);
    baseline = status;
    chart(rates);
  }
  showNotice(status.uptime_seconds < RESTART_NOTICE_SECONDS ? restartNotice : "", "warn");
  showHeader(status);
  showSummary(status, rates);
  showTables(status, rates);
  showMisses(status);
  showForecast(status);
  showTop(status);
  showSwitch(status);
  showWarmups(status);
  showLookup(status);
  showDropTable(status);
}

/** @param {unknown} error */
async function showFailure(error) {
  baseline = undefined;
  if (error instanceof Refusal && error.status === 401) {
    page.hidden = true;
    showVerdict("locked", "");
    showNotice("");
    askForToken();
    return new Promise((resolve) => session.addEventListener("token", resolve, { once: true }));
  }
  const what = error instanceof Refusal ? `The status was refused (${error.message}).` : "The sidecar isn't answering.";
  const since = last ? ` What you see is from ${clock(last.unixMs)}.` : "";
  page.classList.add("lost");
  showVerdict("no answer", "bad");
  showNotice(`${what}${since} Still trying.`, "bad");
  chart(null);
  return pause();
}

function pause() {
  const ended = new AbortController();
  return new Promise((resolve) => {
    setTimeout(resolve, POLL_MS);
    actions.addEventListener("acted", resolve, { signal: ended.signal });
  }).then(() => ended.abort());
}

async function poll() {
  for (;;) {
    const askedAt = performance.now();
    await call("GET", "status")
      .then(JSON.parse)
      .then((status) => {
        show(status, askedAt);
        return pause();
      }, showFailure);
  }
}

poll();
