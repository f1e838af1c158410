// The sidecar's own record of the last ten minutes, as samples for the charts.

import { call } from "./api.js";
import { ratesBetween } from "./rates.js";

/** @import { Sample } from "./chart.js" */
/** @import { Counters, History } from "./types.js" */

/**
 * The first sample is a gap, which parts these from those of an earlier process.
 * @returns {Promise<Sample[]>}
 */
export async function fetchHistory() {
  /** @type {History} */
  const { uptime_seconds: uptime, outcomes, bounds, readings } = JSON.parse(await call("GET", "history"));
  // By the browser's clock, as live samples are. The sidecar's may differ.
  const started = Date.now() / 1000 - uptime;
  /** @type {Counters[]} */
  const counters = readings.map(({ uptime_seconds, reads, read_latency, query_latency, ...database }) => ({
    uptime_seconds,
    tables: { all: { reads: Object.fromEntries(outcomes.map((outcome, index) => [outcome, reads[index]])) } },
    latency: { bounds, counts: read_latency },
    database: { ...database, latency: { bounds, counts: query_latency } },
  }));
  return counters.map((after, index) => ({
    at: started + after.uptime_seconds,
    rates: index ? ratesBetween(counters[index - 1], after) : null,
  }));
}
