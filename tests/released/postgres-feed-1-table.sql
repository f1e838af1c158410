-- Each expression here is set up anew for each transaction, so there are as few as can be. A SET
-- search_path clause would cost as much as several, so every name and operator has its schema.
CREATE OR REPLACE FUNCTION seawall.changed_{tag}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
AS $seawall_{tag}$
DECLARE
  keys pg_catalog.text; segment pg_catalog.int4;
BEGIN
  -- As JSON, a key's text doesn't depend on the writer's DateStyle, and carries its time zone.
  BEGIN
    keys := pg_catalog.json_build_array({old}, {new});
  EXCEPTION WHEN OTHERS THEN
    BEGIN
      -- A column was retyped, and this session's plan for the line above is out of date.
      EXECUTE {again} INTO keys USING OLD, NEW;
    EXCEPTION WHEN OTHERS THEN
      -- A column was renamed or dropped. The write goes on, and flushes the table.
      keys := NULL;
    END;
  END;
  segment := CASE WHEN pg_catalog.current_setting('seawall.bulk_{tag}', true) OPERATOR(pg_catalog.=) 'on' THEN NULL ELSE seawall.head() END;
  IF segment IS NULL THEN RETURN NULL;
  ELSIF segment OPERATOR(pg_catalog.=) {n} THEN INSERT INTO seawall.log_{n} VALUES (pg_catalog.txid_current(), pg_catalog.now(), {tag}, keys);
  END IF;
  -- If the head has moved, and for about one entry in a thousand.
  IF seawall.head() OPERATOR(pg_catalog.<>) segment OR seawall.is_sampled() THEN
    PERFORM seawall.follow_up(segment, {tag}, keys);
  END IF;
  RETURN NULL;
END
$seawall_{tag}$;
REVOKE ALL ON FUNCTION seawall.changed_{tag} FROM PUBLIC;
