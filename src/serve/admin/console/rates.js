// Turns two readings of the sidecar's counters into what happened between them.

/** @import { Counters, Latency } from "./types.js" */

/**
 * @typedef {object} Traffic
 * @property {Record<string, number>} outcomes Keys a second.
 * @property {number} total
 * @property {number | null} hitRatio Null with no reads.
 *
 * @typedef {object} Rates
 * @property {Traffic} traffic
 * @property {Map<string, Traffic>} tables
 * @property {number | null} p50
 * @property {number | null} p99
 * @property {number | null} databaseP99
 * @property {number} queries
 * @property {number} failures
 * @property {number} budget
 */

/** Fresh answers from this sidecar's memory. */
const HITS = ["hit", "negative", "filter"];

/**
 * @param {Counters} before
 * @param {Counters} after
 * @returns {Rates}
 */
export function ratesBetween(before, after) {
  const seconds = after.uptime_seconds - before.uptime_seconds;
  /** @type {(from: number, to: number) => number} */
  const perSecond = (from, to) => Math.max(to - from, 0) / seconds;
  const earlier = new Map(Object.entries(before.tables));

  /** @param {[string, Counters["tables"][string]][]} tables */
  function traffic(tables) {
    /** @type {Record<string, number>} */
    const outcomes = {};
    for (const [name, { reads }] of tables) {
      for (const [outcome, count] of Object.entries(reads)) {
        outcomes[outcome] = (outcomes[outcome] ?? 0) + perSecond(earlier.get(name)?.reads[outcome] ?? 0, count);
      }
    }
    const total = sum(Object.values(outcomes));
    return { outcomes, total, hitRatio: total ? sum(HITS.map((outcome) => outcomes[outcome])) / total : null };
  }

  const tables = Object.entries(after.tables);
  return {
    traffic: traffic(tables),
    tables: new Map(tables.map((table) => [table[0], traffic([table])])),
    p50: quantile(0.5, before.latency, after.latency),
    p99: quantile(0.99, before.latency, after.latency),
    databaseP99: quantile(0.99, before.database.latency, after.database.latency),
    queries: perSecond(before.database.queries, after.database.queries),
    failures: perSecond(before.database.failures, after.database.failures),
    budget: after.database.budget,
  };
}

/**
 * Interpolates within a bucket, as Prometheus does, so that the two agree.
 * @param {number} share
 * @param {Latency} before
 * @param {Latency} after
 */
export function quantile(share, before, { bounds, counts }) {
  const added = counts.map((count, bucket) => count - before.counts[bucket]);
  let rank = share * sum(added);
  if (rank <= 0) return null;
  for (const [bucket, upper] of bounds.entries()) {
    const lower = bounds[bucket - 1] ?? 0;
    if (rank <= added[bucket]) return lower + ((upper - lower) * rank) / added[bucket];
    rank -= added[bucket];
  }
  return bounds[bounds.length - 1];
}

/** @param {number[]} values */
function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}
