-- Every expression here is set up anew for each transaction, so there are as few as can be.
CREATE OR REPLACE FUNCTION seawall.changed_{tag}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $seawall_{tag}$
DECLARE
  was text; is_now text; segment int;
BEGIN
  -- As JSON, a key's text doesn't depend on the writer's DateStyle, and carries its time zone.
  BEGIN
    was := json_build_array({old});
    is_now := json_build_array({new});
  EXCEPTION WHEN OTHERS THEN
    BEGIN
      -- A column was retyped, and this session's plan for the lines above is out of date.
      EXECUTE {again} INTO was, is_now USING OLD, NEW;
    EXCEPTION WHEN OTHERS THEN
      -- A column was renamed or dropped. The write goes on, and flushes the table.
      was := NULL; is_now := NULL;
    END;
  END;
  -- `segment` is set if the head has moved, and for about one entry in a thousand.
  CASE (CASE WHEN current_setting('seawall.bulk_{tag}', true) = 'on' THEN -1 ELSE seawall.head() END)
    WHEN {n} THEN INSERT INTO seawall.log_{n} VALUES (pg_current_xact_id()::text::bigint, now(), {tag}, nullif(was, is_now), is_now) RETURNING CASE WHEN seawall.head() <> {n} OR hashtid(ctid) & 1023 = 0 THEN {n} END INTO segment;
    ELSE NULL;
  END CASE;
  IF segment IS NOT NULL THEN
    PERFORM seawall.follow_up(segment, {tag}, was, is_now);
  END IF;
  RETURN NULL;
END
$seawall_{tag}$;
REVOKE ALL ON FUNCTION seawall.changed_{tag} FROM PUBLIC;
