-- Logs the keys that a statement or a row changed, as the JSON `[old, new]`. A side is null, or holds
-- an array of values for each column. `true` for the old side means that no key changed. `[false]`
-- means that more rows were deleted than are worth listing, and no keys at all that anything changed.
CREATE OR REPLACE FUNCTION {schema}.feed_record_{tag}() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $seawall_{tag}$
#variable_conflict use_column
DECLARE
  seawall_keys bytea; seawall_at timestamptz;
BEGIN
  IF to_regclass('{schema}.feed_log') IS NULL OR pg_sequence_last_value(to_regclass('{schema}.feed_pause')) = 1 THEN
    RETURN NULL;
  END IF;
  -- This block only reads, so it takes no transaction id. As JSON, a key's text doesn't depend on the
  -- writer's DateStyle, and carries its time zone.
  BEGIN
    IF TG_LEVEL = 'ROW' THEN
      BEGIN
        seawall_keys := convert_to(json_build_array({old_row}, {new_row})::text, 'UTF8');
      EXCEPTION WHEN datatype_mismatch THEN
        -- A column was retyped, and this session's plan for the line above is out of date.
        EXECUTE {again} INTO seawall_keys USING OLD, NEW;
      END;
    ELSIF TG_OP = 'UPDATE' THEN
      -- There are more old rows than new if one that moved to another partition was turned away there.
      SELECT CASE WHEN greatest(o.count, n.count) <= {most_written} THEN convert_to(
               '[' || CASE WHEN o.keys = n.keys THEN 'true' ELSE o.keys END || ',' || CASE WHEN n.count = 0 THEN 'null' ELSE n.keys END || ']', 'UTF8') END
        INTO seawall_keys
        FROM (SELECT count(*), {arrays}::text FROM (SELECT {columns} FROM old_rows LIMIT {most_written} + 1) r) o (count, keys),
             (SELECT count(*), {arrays}::text FROM (SELECT {columns} FROM new_rows LIMIT {most_written} + 1) r) n (count, keys)
        WHERE o.count + n.count > 0;
      IF NOT FOUND THEN RETURN NULL; END IF;
    ELSIF TG_OP = 'INSERT' THEN
      SELECT CASE WHEN count(*) <= {most_written} THEN convert_to('[null,' || {arrays} || ']', 'UTF8') END
        INTO seawall_keys FROM (SELECT {columns} FROM new_rows LIMIT {most_written} + 1) r HAVING count(*) > 0;
      IF NOT FOUND THEN RETURN NULL; END IF;
    ELSE
      SELECT convert_to(CASE WHEN count(*) <= {most_deleted} THEN '[' || {arrays} || ',null]' ELSE '[false]' END, 'UTF8')
        INTO seawall_keys FROM (SELECT {columns} FROM old_rows LIMIT {most_deleted} + 1) r HAVING count(*) > 0;
      IF NOT FOUND THEN RETURN NULL; END IF;
    END IF;
  EXCEPTION WHEN OTHERS THEN
    -- A column was renamed or dropped. The write goes on, and flushes the table.
    seawall_keys := NULL;
  END;

  seawall_at := clock_timestamp();
  -- Most entries need one block of the pad, which takes no query to make.
  IF length(seawall_keys) <= 64 THEN
    INSERT INTO {schema}.feed_log VALUES (txid_current(), seawall_at, {tag},
      ('x' || encode(seawall_keys, 'hex'))::varbit # ('x' || encode(substr(sha512(
        {schema}.feed_secret({tag}, '{schema}.feed_seed') || int8send(txid_current()) || timestamptz_send(seawall_at) || int4send(0)
      ), 1, length(seawall_keys)), 'hex'))::varbit);
  ELSE
    seawall_keys := CASE WHEN length(seawall_keys) <= {most_bytes} THEN seawall_keys END;
    INSERT INTO {schema}.feed_log VALUES (txid_current(), seawall_at, {tag},
      ('x' || encode(seawall_keys, 'hex'))::varbit # ('x' || encode({schema}.feed_pad(
        {schema}.feed_secret({tag}, '{schema}.feed_seed') || int8send(txid_current()) || timestamptz_send(seawall_at), length(seawall_keys)
      ), 'hex'))::varbit);
  END IF;
  -- About once for each 64 KB. Unlike random(), the clock leaves alone what a writer has seeded.
  IF interval_hash(seawall_at - 'epoch') & 65535 < coalesce(length(seawall_keys), 0) + 100 THEN
    PERFORM {schema}.feed_trim(greatest(length(seawall_keys), 65536), 2000, true);
  END IF;
  RETURN NULL;
END
$seawall_{tag}$;
