// What the console reads of the admin API's answers. /openapi.json describes them whole.

export type Mode = "auto" | "limited" | "cache_only" | "bypass";
export type Scope = "sidecar" | "fleet";
export type Breaker = "closed" | "open";
export type Tone = "good" | "warn" | "bad" | "";

export interface Status {
  version: string;
  ready: boolean;
  uptime_seconds: number;
  level: "normal" | "jitter" | "warning" | "error" | "critical";
  reason: string;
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
  detail: string | null;
}

export interface Moved {
  mode: Mode;
  table: string | null;
  scope: Scope;
  saved: boolean;
}

export interface Entry {
  ttl_ms: number | null;
  age_ms: number;
  pinned: boolean;
}
