// What the console reads of the admin API's answers. /openapi.json describes them whole.

export type Mode = "auto" | "limited" | "cache_only" | "bypass";
export type Scope = "sidecar" | "fleet";
export type Breaker = "closed" | "open";
export type MissCause = "never_loaded" | "expired" | "evicted" | "changed" | "flushed";
export type Tone = "good" | "warn" | "bad" | "";

export interface Status {
  version: string;
  ready: boolean;
  uptime_seconds: number;
  level: "normal" | "jitter" | "warning" | "error" | "critical";
  reason: string;
  troubles: string[];
  switch: Setting & { tables: Record<string, Setting> };
  database: {
    url: string;
    breaker: Breaker;
    queries: number;
    failures: number;
    budget: number;
    running: number;
    concurrency_limit: number;
    latency: Latency;
  };
  memory: { policy: string; used_bytes: number; max_bytes: number; entries: number; evictions: number };
  latency: Latency;
  shared: { connected: boolean; members: number; failures: number } | null;
  tables: Record<string, Table>;
  documents: { confirmed: number; transaction: number; mixed: number };
  warmups: Job[];
  forecast?: { memory_bytes: number; hit_ratio: number }[] | null;
}

/** The part of a status that rates are worked out from. */
export interface Counters {
  uptime_seconds: number;
  latency: Latency;
  database: Pick<Status["database"], "queries" | "failures" | "budget" | "latency">;
  tables: Record<string, Pick<Table, "reads">>;
}

export interface History {
  uptime_seconds: number;
  outcomes: string[];
  bounds: number[];
  readings: {
    uptime_seconds: number;
    reads: number[];
    read_latency: number[];
    queries: number;
    failures: number;
    query_latency: number[];
    budget: number;
  }[];
}

export interface Setting {
  mode: Mode;
  expires_at_ms: number | null;
}

export interface Latency {
  bounds: number[];
  counts: number[];
}

export interface Table {
  problem: string | null;
  key: string[];
  mode: Mode;
  breaker: Breaker;
  entries: number;
  bytes: number;
  waiting: number;
  reads: Record<string, number>;
  miss_causes?: Record<MissCause, number>;
  feed: {
    coverage: "none" | "table" | "keys";
    state: "live" | "silent" | "off";
    lag_ms: number | null;
    warning: string | null; advice: string | null;
  };
  filter: { state: "ready" | "building" | "aside" | "off"; keys: number };
  audit: { checked: number; mismatches: number };
}

export interface Job {
  id: number;
  table: string | null;
  state: "running" | "done" | "failed" | "cancelled";
  rows: number;
  total: number;
  restored: number;
  detail: string | null;
}

export interface Moved {
  mode: Mode;
  table: string | null;
  scope: Scope;
  saved: boolean;
}

export interface Dropped {
  scope: Scope;
  entries: number;
}

export interface CountedKey {
  table: string;
  key: string;
  count: number;
}

export interface Entry {
  ttl_ms: number | null;
  age_ms: number;
  pinned: boolean;
}
