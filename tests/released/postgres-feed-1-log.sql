-- Triggers append changed keys to one of four segments, and sidecars poll them by snapshot.
--
-- Writers keep the log bounded themselves, with no DELETE (it could fail a SERIALIZABLE commit)
-- and no nextval (it would change the application's lastval). Each segment has a lap counter, whose
-- remainder by 3 is its phase: 0 open to writers, 1 sealed (they have all ended), 2 emptied.
-- The counters are sequences, so that they move outside any transaction. One that was never set, as
-- after a restore of the schema alone, has its first value.

SELECT pg_advisory_xact_lock(1936024951, -2);
CREATE SCHEMA IF NOT EXISTS seawall;
GRANT USAGE ON SCHEMA seawall TO PUBLIC;

DO $install$
BEGIN
  IF to_regproc('seawall.installation') IS NULL THEN
    CREATE SEQUENCE seawall.head MINVALUE 0;
    FOR n IN 0..3 LOOP
      EXECUTE format('CREATE TABLE seawall.log_%s (xid bigint NOT NULL, at timestamptz NOT NULL,
                      tag int NOT NULL, keys text) WITH (autovacuum_enabled = off)', n);
      EXECUTE format('CREATE INDEX ON seawall.log_%s (xid)', n);
      EXECUTE format('CREATE SEQUENCE seawall.lap_%s MINVALUE 0', n);
    END LOOP;
    -- A first entry, so that a reader always has one to recognise this log by.
    INSERT INTO seawall.log_0 VALUES (txid_current(), now(), -1);
    EXECUTE format('CREATE FUNCTION seawall.installation() RETURNS text LANGUAGE sql STABLE AS %L',
                   format('SELECT %L', '{version} ' || gen_random_uuid()));
  END IF;
END
$install$;

-- These two are inlined into the triggers, and so are read under a writer's search path.
CREATE OR REPLACE FUNCTION seawall.head() RETURNS int LANGUAGE sql
AS $$ SELECT coalesce(pg_catalog.pg_sequence_last_value('seawall.head'), 0)::pg_catalog.int4 $$;

-- Unlike random(), it leaves alone the numbers that a writer has seeded.
CREATE OR REPLACE FUNCTION seawall.is_sampled() RETURNS boolean LANGUAGE sql AS $$
  SELECT pg_catalog.int4eq(0, pg_catalog.int4and(1023,
           pg_catalog.interval_hash(pg_catalog.timestamptz_mi(pg_catalog.clock_timestamp(), 'epoch'))))
$$;

CREATE OR REPLACE FUNCTION seawall.laps() RETURNS bigint[] LANGUAGE plpgsql AS $$
BEGIN
  RETURN ARRAY[coalesce(pg_sequence_last_value('seawall.lap_0'), 0), coalesce(pg_sequence_last_value('seawall.lap_1'), 2),
               coalesce(pg_sequence_last_value('seawall.lap_2'), 2), coalesce(pg_sequence_last_value('seawall.lap_3'), 2)];
END
$$;

-- Moves the segments on by a step. It waits for nothing, and whatever goes wrong is ignored.
CREATE OR REPLACE FUNCTION seawall.tidy() RETURNS void LANGUAGE plpgsql SET lock_timeout = 5 AS $$
DECLARE
  full_size constant bigint := 8 * 1024 * 1024;
  head int; size bigint; laps bigint[]; written oid[]; emptying oid[]; n int; victim int;
BEGIN
  -- This block is rolled back on purpose, which frees its locks and keeps what setval did.
  BEGIN
    IF pg_try_advisory_xact_lock(1936024951, -1) THEN
      head := seawall.head();
      size := pg_relation_size('seawall.log_' || head);
      laps := seawall.laps();
      IF size >= full_size OR (SELECT count(*) FROM unnest(laps) lap WHERE lap % 3 = 0) > 1 THEN
        SELECT coalesce(array_agg(relation) FILTER (WHERE mode = 'RowExclusiveLock'), '{}'),
               coalesce(array_agg(relation) FILTER (WHERE mode = 'AccessExclusiveLock'), '{}')
          INTO written, emptying FROM pg_locks
         WHERE locktype = 'relation' AND database = (SELECT oid FROM pg_database WHERE datname = current_database());
        FOR step IN 1..3 LOOP
          n := (head + step) % 4;
          IF laps[n + 1] % 3 = 0 AND ('seawall.log_' || n)::regclass::oid <> ALL (written) THEN
            PERFORM setval('seawall.lap_' || n, laps[n + 1] + 1);
          END IF;
        END LOOP;
        -- By the laps as they were, so that readers get a moment with what was just sealed.
        FOR step IN 1..3 LOOP
          n := (head + step) % 4;
          EXIT WHEN size < full_size;
          CONTINUE WHEN laps[n + 1] % 3 = 0;
          IF ('seawall.log_' || n)::regclass::oid = ANY (emptying) THEN
            -- Its emptier has not committed. Pass it over only if that is taking long.
            EXIT WHEN size < 2 * full_size;
            CONTINUE;
          END IF;
          CONTINUE WHEN ('seawall.log_' || n)::regclass::oid = ANY (written);
          IF laps[n + 1] % 3 = 1 THEN
            PERFORM setval('seawall.lap_' || n, laps[n + 1] + 1);
          ELSE
            EXECUTE format('LOCK seawall.log_%s IN ACCESS SHARE MODE NOWAIT', n);
            IF pg_relation_size('seawall.log_' || n) = 0 THEN
              PERFORM setval('seawall.lap_' || n, laps[n + 1] + 1), setval('seawall.head', n);
              EXIT;
            END IF;
          END IF;
          victim := n;
          EXIT;
        END LOOP;
      END IF;
    END IF;
    RAISE SQLSTATE 'SW000';
  EXCEPTION WHEN OTHERS THEN
  END;
  IF victim IS NOT NULL THEN
    BEGIN
      EXECUTE format('LOCK seawall.log_%s NOWAIT', victim);
      IF (seawall.laps())[victim + 1] % 3 <> 2 THEN
        RAISE SQLSTATE 'SW000';
      END IF;
      EXECUTE format('TRUNCATE seawall.log_%s', victim);
    EXCEPTION WHEN OTHERS THEN
    END;
  END IF;
END
$$;

-- The rare part of a trigger's work, after it wrote an entry to `segment`.
--
-- An insert's lock tells tidy() that its segment has a writer, but only if that was still the head
-- once the lock was held. If not, the segment may have been sealed, and the entry is written again.
CREATE OR REPLACE FUNCTION seawall.follow_up(segment int, tag int, keys text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  thousands int := coalesce(nullif(current_setting('seawall.thousands', true), ''), '0')::int + 1;
BEGIN
  PERFORM seawall.tidy(), set_config('seawall.thousands', thousands::text, true);
  IF thousands >= 100 THEN
    -- Past some 100,000 rows, a transaction logs one entry for the whole table and no more.
    PERFORM set_config('seawall.bulk_' || tag, 'on', true);
    segment := NULL; keys := NULL;
  END IF;
  WHILE segment IS DISTINCT FROM seawall.head() LOOP
    segment := seawall.head();
    EXECUTE format('INSERT INTO seawall.log_%s VALUES (txid_current(), now(), $1, $2)', segment) USING tag, keys;
  END LOOP;
END
$$;

-- Changes with the labels and fields of a type, and of all that it is made of.
CREATE OR REPLACE FUNCTION seawall.type_version(type oid) RETURNS numeric LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (
    SELECT coalesce((SELECT sum(e.xmin::text::bigint) FROM pg_enum e WHERE e.enumtypid = t.oid), 0)
         + coalesce((SELECT sum(a.xmin::text::bigint + seawall.type_version(a.atttypid))
                       FROM pg_attribute a WHERE a.attrelid = t.typrelid AND a.attnum > 0 AND NOT a.attisdropped), 0)
         + CASE WHEN greatest(t.typelem, t.typbasetype) >= 16384 THEN seawall.type_version(greatest(t.typelem, t.typbasetype)) ELSE 0 END
      FROM pg_type t WHERE t.oid = type);
END
$$;

-- The table's tag, and a digest of all that can change its rows with nothing logged.
-- NULL for a caller who may not read the table, and so may not see its keys.
CREATE OR REPLACE FUNCTION seawall.definition(root oid) RETURNS text LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off AS $$
BEGIN
  RETURN (
    WITH RECURSIVE family (oid, joined) AS (
      SELECT root, '' WHERE has_any_column_privilege(session_user, root, 'SELECT')
      UNION ALL
      SELECT inhrelid, pg_inherits.xmin::text FROM pg_inherits JOIN family ON inhparent = family.oid)
    SELECT min(substring(p.proname FROM 9)) || ' ' || sum(hashtextextended(concat_ws(' ',
             c.oid::regclass, c.relfilenode, family.joined, t.xmin, p.xmin, pg_is_in_recovery(),
             CASE c.relpersistence WHEN 'u' THEN extract(epoch FROM pg_postmaster_start_time()) END,
             (SELECT sum(indexrelid::bigint) FROM pg_index WHERE indrelid = c.oid AND indisunique AND indisvalid),
             (SELECT sum(a.xmin::text::bigint + CASE WHEN a.atttypid < 16384 THEN 0 ELSE seawall.type_version(a.atttypid) END)
                FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0)), 0))
      FROM family JOIN pg_class c ON c.oid = family.oid
      LEFT JOIN pg_trigger t ON t.tgrelid = c.oid AND t.tgname = 'seawall_row'
      LEFT JOIN pg_proc p ON p.oid = t.tgfoid AND p.pronamespace = 'seawall'::regnamespace
    HAVING NOT bool_or(c.relrowsecurity));
END
$$;

-- Names the last entry of a segment up to a transaction, in a way that no other log would.
CREATE OR REPLACE FUNCTION seawall.witness(segment int, upto bigint) RETURNS bigint[] LANGUAGE plpgsql AS $$
BEGIN
  CASE segment
    WHEN {n} THEN RETURN (SELECT ARRAY[{n}, xid, (extract(epoch FROM at) * 1e6)::bigint] FROM seawall.log_{n} WHERE xid <= upto ORDER BY xid DESC LIMIT 1);
  END CASE;
END
$$;

CREATE OR REPLACE FUNCTION seawall.entries(segment int, low bigint, high bigint, late bigint[])
RETURNS SETOF seawall.log_0 LANGUAGE plpgsql AS $$
BEGIN
  CASE segment
    WHEN {n} THEN RETURN QUERY SELECT * FROM seawall.log_{n} WHERE xid >= low AND xid < high UNION ALL SELECT * FROM seawall.log_{n} WHERE xid = ANY (late);
  END CASE;
END
$$;

-- Gives what was committed since the position `previous`, as rows of these kinds:
--   change     a tag, and the old key's values followed by the new one's; or NULL for the whole table
--   redefined  the place in `tables` of one that is no longer as `definitions` says
--   gap        entries may have been missed
--   replica    whether it is receiving and replaying, and how far it has got with each
--   position   where to go on from; left out if nothing has happened
-- It needs READ COMMITTED: each statement in it must see more than the one before.
CREATE OR REPLACE FUNCTION seawall.poll(previous jsonb, tables oid[], definitions text[])
RETURNS TABLE (kind text, number int, first text, second text) LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan SET jit = off
SET enable_seqscan = off SET enable_bitmapscan = off SET lock_timeout = 500 AS $$
DECLARE
  laps bigint[] := seawall.laps();
  snapshot pg_snapshot := pg_current_snapshot();
  oldest bigint := pg_snapshot_xmin(snapshot)::text;
  high bigint := pg_snapshot_xmax(snapshot)::text;
  low bigint := previous->>'next';
  was_pending bigint[] := previous->>'pending';
  laps_before bigint[] := previous->>'laps';
  last_seen bigint[] := previous->>'witness';
  witness bigint[] := last_seen;
  boot text := extract(epoch FROM pg_postmaster_start_time());
  gap boolean := previous->>'log' IS DISTINCT FROM seawall.installation() OR high < low;
  pending bigint[] := '{}'; late bigint[] := '{}'; tags int[] := '{}';
  unread bigint; newest bigint[];
BEGIN
  IF pg_is_in_recovery() THEN
    -- A replica's snapshots don't list what is running.
    pending := ARRAY(SELECT x FROM (SELECT unnest(CASE WHEN NOT gap THEN was_pending END)
                       UNION SELECT generate_series(greatest(oldest, CASE WHEN NOT gap THEN low END), high - 1)) xids (x)
                     WHERE CASE WHEN x >= oldest THEN pg_xact_status(x::text::xid8) = 'in progress' END ORDER BY x);
    RETURN QUERY SELECT 'replica', (NOT pg_is_wal_replay_paused() AND EXISTS (SELECT FROM pg_stat_wal_receiver))::int,
                        pg_last_wal_replay_lsn()::text, (pg_last_wal_receive_lsn() > pg_last_wal_replay_lsn())::text;
  ELSIF oldest < high THEN
    pending := ARRAY(SELECT x::text::bigint FROM pg_snapshot_xip(snapshot) x);
  END IF;
  IF NOT gap AND high = low AND pending = was_pending AND boot = previous->>'boot' THEN
    RETURN;
  END IF;

  FOR i IN 1..cardinality(tables) LOOP
    IF seawall.definition(tables[i]) = definitions[i] THEN
      tags := tags || split_part(definitions[i], ' ', 1)::int;
    ELSE
      RETURN QUERY SELECT 'redefined', i - 1, NULL, NULL;
    END IF;
  END LOOP;

  IF boot <> previous->>'boot' THEN
    -- A server restored from a backup hands out again the ids that came after the backup.
    low := least(low, coalesce(witness[2], 0) + 1);
  END IF;
  IF was_pending <> '{}' THEN
    late := ARRAY(SELECT x FROM unnest(was_pending) x WHERE x < low AND x <> ALL (pending));
  END IF;
  FOR n IN 0..3 LOOP
    EXIT WHEN gap;
    -- The first lap of this segment that may hold something unread.
    unread := (laps_before[n + 1] + 2) / 3 * 3;
    gap := laps[n + 1] < laps_before[n + 1] OR laps[n + 1] >= unread + 2;
    CONTINUE WHEN gap OR (seawall.laps())[n + 1] < unread;
    IF n = last_seen[1] AND unread = laps_before[n + 1] THEN
      gap := seawall.witness(n, last_seen[2]) IS DISTINCT FROM last_seen;
    END IF;
    RETURN QUERY SELECT 'change', tag, keys, NULL FROM seawall.entries(n, low, high, late) WHERE tag = ANY (tags);
    newest := seawall.witness(n, high - 1);
    IF newest[2] >= coalesce(witness[2], 0) THEN
      witness := newest;
    END IF;
    gap := gap OR (seawall.laps())[n + 1] >= unread + 2;
  END LOOP;

  IF gap THEN
    RETURN QUERY SELECT 'gap', 0, NULL, NULL;
    witness := seawall.witness(seawall.head(), high - 1);
  END IF;
  kind := 'position'; number := 0; second := (high - cardinality(pending)) || ' ' || boot || seawall.installation();
  first := json_build_object('log', seawall.installation(), 'boot', boot, 'next', high,
                             'pending', pending::text, 'laps', laps::text, 'witness', witness::text);
  RETURN NEXT;
END
$$;

REVOKE ALL ON FUNCTION seawall.laps, seawall.head, seawall.is_sampled, seawall.tidy, seawall.follow_up, seawall.witness, seawall.entries FROM PUBLIC;
GRANT EXECUTE ON FUNCTION seawall.installation, seawall.type_version, seawall.definition, seawall.poll TO PUBLIC;
