-- One log for all the tables of one owner. All of it belongs to that owner, and is safe to run again.
--
-- Anyone may read the log, or a backup by a role that can read every table of the application would
-- fail. So the keys in it are encrypted, and only a role that may read a table is given its secret.

CREATE {persistence}TABLE IF NOT EXISTS {schema}.feed_log (
  xid bigint NOT NULL,
  at timestamptz NOT NULL,
  tag int NOT NULL,
  keys varbit
) WITH (
  -- Giving pages back would take an exclusive lock, which a standby has to replay.
  vacuum_truncate = off, toast.vacuum_truncate = off,
  autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000
);

-- One row, once the log has been trimmed.
CREATE {persistence}TABLE IF NOT EXISTS {schema}.feed_state (
  -- Entries of transactions before this one may be gone.
  horizon bigint NOT NULL,
  -- The next horizon, with the time and the log's size when it was chosen, and the bytes logged since.
  next_horizon bigint NOT NULL,
  chosen_at timestamptz NOT NULL,
  size bigint NOT NULL,
  written bigint NOT NULL,
  -- When a writer last trimmed the log.
  trimmed_at timestamptz NOT NULL
) WITH (vacuum_truncate = off);

-- Unset or 0: all is logged. 1: the log is full, and writers skip it. 2: they log again.
-- More: transactions before this one may have skipped it. As a sequence, it moves outside any transaction.
CREATE SEQUENCE IF NOT EXISTS {schema}.feed_pause MINVALUE 0;

-- pg_dump reads no materialized view, so this alone can be kept from a backup's role.
-- It is filled by REFRESH, whose row even a transaction that began earlier can see.
CREATE MATERIALIZED VIEW IF NOT EXISTS {schema}.feed_seed WITH (vacuum_truncate = off)
AS SELECT uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid()) AS seed WITH NO DATA;

-- These take locks, so each runs only if it is needed.
DO $install$
BEGIN
  IF NOT EXISTS (SELECT FROM pg_index WHERE indrelid = '{schema}.feed_log'::regclass) THEN
    CREATE INDEX ON {schema}.feed_log (xid);
    ALTER TABLE {schema}.feed_log ALTER keys SET STORAGE EXTERNAL;
  END IF;
  -- With no replica identity, a publication would refuse the writers' trimming.
  IF (SELECT relreplident <> 'f' FROM pg_class WHERE oid = '{schema}.feed_log'::regclass) THEN
    ALTER TABLE {schema}.feed_log REPLICA IDENTITY FULL;
  END IF;
  IF (SELECT relreplident <> 'f' FROM pg_class WHERE oid = '{schema}.feed_state'::regclass) THEN
    ALTER TABLE {schema}.feed_state REPLICA IDENTITY FULL;
  END IF;
  IF (SELECT NOT relispopulated FROM pg_class WHERE oid = '{schema}.feed_seed'::regclass) THEN
    REFRESH MATERIALIZED VIEW {schema}.feed_seed;
  END IF;
END
$install$;

-- It is marked immutable so that a writer's session runs it once. Naming the view as an argument has
-- the session run it again if the view changes. A restore leaves the view empty for a while.
CREATE OR REPLACE FUNCTION {schema}.feed_secret(tag int, view regclass) RETURNS bytea
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
  RETURN (SELECT sha256(seed || int4send(tag)) FROM {schema}.feed_seed);
EXCEPTION WHEN OTHERS THEN
  RETURN NULL;
END
$$;

-- The tags and secrets of the followed tables that the caller may read.
CREATE OR REPLACE FUNCTION {schema}.feed_secrets() RETURNS TABLE (tag int, secret bytea)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
  SELECT tag, {schema}.feed_secret(tag, '{schema}.feed_seed')
  FROM pg_trigger t JOIN pg_proc p ON p.oid = t.tgfoid JOIN pg_class c ON c.oid = t.tgrelid,
       CAST(substring(p.proname FROM '^feed_record_([0-9]+)$') AS int) tag,
       coalesce(nullif(current_setting('role'), 'none')::name, session_user) caller
  WHERE p.pronamespace = '{schema}'::regnamespace AND t.tgnargs = 1 AND t.tgparentid = 0
    AND has_any_column_privilege(caller, c.oid, 'SELECT') AND has_schema_privilege(caller, c.relnamespace, 'USAGE')
    AND (NOT c.relrowsecurity
         OR (SELECT rolsuper OR rolbypassrls FROM pg_roles WHERE rolname = caller)
         OR (pg_has_role(caller, c.relowner, 'USAGE') AND NOT c.relforcerowsecurity))
$$;

-- The bytes that an entry is XORed with: SHA-512 in counter mode.
CREATE OR REPLACE FUNCTION {schema}.feed_pad(start bytea, size int) RETURNS bytea
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
  SELECT substr(string_agg(sha512(start || int4send(n)), ''), 1, size) FROM generate_series(0, size / 64) n
$$;

-- Notes that `bytes` were logged, and deletes up to `most` old entries. It waits for nobody.
--
-- The horizon moves up to where the oldest running transaction stood at least 10 s and 8 MB ago. So a
-- sidecar that is keeping up has read all that is deleted, however long any transaction takes.
CREATE OR REPLACE FUNCTION {schema}.feed_trim(bytes bigint, most int, by_writer boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off AS $$
DECLARE
  log constant regclass := '{schema}.feed_log';
  oldest constant bigint := pg_snapshot_xmin(pg_current_snapshot())::text;
  newest constant bigint := pg_snapshot_xmax(pg_current_snapshot())::text;
  now_size constant bigint := pg_table_size(log);
  may_trim boolean;
  state record;
BEGIN
  IF to_regclass('{schema}.feed_state') IS NULL OR to_regclass('{schema}.feed_pause') IS NULL THEN
    RETURN;
  END IF;
  -- At a stricter level a DELETE here could fail the application's commit.
  may_trim := current_setting('transaction_isolation') = 'read committed';
  IF may_trim THEN
    may_trim := pg_try_advisory_xact_lock(1936024951, log::oid::int);
  END IF;
  -- A row from the future was restored from another server, which counts transactions differently.
  SELECT * INTO state FROM {schema}.feed_state WHERE next_horizon <= newest ORDER BY horizon DESC LIMIT 1;

  IF by_writer AND now_size > coalesce(state.size, 0) + {most_growth} THEN
    IF pg_try_advisory_xact_lock(1936024952, log::oid::int) THEN
      PERFORM setval('{schema}.feed_pause', 1);
    END IF;
  END IF;
  IF NOT may_trim THEN
    RETURN;
  END IF;

  -- Some hosts load an extension that refuses an UPDATE or a DELETE with no WHERE.
  IF state IS NULL THEN
    DELETE FROM {schema}.feed_state WHERE true;
    INSERT INTO {schema}.feed_state VALUES (0, oldest, clock_timestamp(), now_size, bytes, '-infinity') RETURNING * INTO state;
  ELSIF state.written >= 8 * 1024 * 1024 AND oldest > state.next_horizon
        AND clock_timestamp() NOT BETWEEN state.chosen_at AND state.chosen_at + interval '10 s' THEN
    UPDATE {schema}.feed_state SET horizon = state.next_horizon, next_horizon = oldest,
           chosen_at = clock_timestamp(), size = now_size, written = bytes WHERE true;
    state.horizon := state.next_horizon;
  ELSE
    UPDATE {schema}.feed_state SET written = written + bytes,
           trimmed_at = CASE WHEN by_writer THEN clock_timestamp() ELSE trimmed_at END WHERE true;
  END IF;
  DELETE FROM {schema}.feed_log WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM {schema}.feed_log WHERE xid < state.horizon LIMIT most));
  DELETE FROM {schema}.feed_log WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM {schema}.feed_log
    WHERE xid > txid_current() AND xid >= (SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint) LIMIT most));
END
$$;

-- For sidecars: draws a seed after a restore of the schema alone, ends a pause, and trims the log if no
-- writer does.
CREATE OR REPLACE FUNCTION {schema}.feed_upkeep(bytes bigint) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = 5 AS $$
DECLARE
  log constant regclass := '{schema}.feed_log';
  oldest constant bigint := pg_snapshot_xmin(pg_current_snapshot())::text;
  newest constant bigint := pg_snapshot_xmax(pg_current_snapshot())::text;
  pause bigint := pg_sequence_last_value('{schema}.feed_pause');
BEGIN
  IF (SELECT NOT relispopulated FROM pg_class WHERE oid = '{schema}.feed_seed'::regclass) THEN
    REFRESH MATERIALIZED VIEW {schema}.feed_seed;
  ELSIF pause IN (1, 2) OR pause > newest THEN
    IF NOT pg_try_advisory_xact_lock(1936024952, log::oid::int) THEN
      RETURN;
    END IF;
    pause := pg_sequence_last_value('{schema}.feed_pause');
    IF pause <> 1 AND txid_current_if_assigned() IS NULL THEN
      -- This id is drawn after the writers began to log again, so all who skipped have a lower one.
      PERFORM setval('{schema}.feed_pause', txid_current());
    ELSIF pause = 1 AND pg_try_advisory_xact_lock(1936024951, log::oid::int)
          -- While the transaction that held up the trimming runs, the log would only fill again.
          AND NOT EXISTS (SELECT FROM {schema}.feed_state WHERE next_horizon BETWEEN oldest AND newest) THEN
      DELETE FROM {schema}.feed_state WHERE true;
      INSERT INTO {schema}.feed_state VALUES (oldest, oldest, clock_timestamp(), pg_table_size(log), 0, '-infinity');
      PERFORM setval('{schema}.feed_pause', 2);
    END IF;
  ELSIF NOT EXISTS (SELECT FROM {schema}.feed_state WHERE trimmed_at BETWEEN now() - interval '5 s' AND clock_timestamp()) THEN
    PERFORM {schema}.feed_trim(least(greatest(bytes, 0), 64 * 1024 * 1024), 100000, false);
  END IF;
END
$$;
