CREATE OR REPLACE FUNCTION seawall.changed_{tag}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $seawall_{tag}$
DECLARE
  was text; is_now text; logged boolean;
BEGIN
  IF current_setting('seawall.bulk_{tag}', true) = 'on' THEN
    RETURN NULL;
  END IF;
  -- As JSON, a key's text doesn't depend on the writer's DateStyle, and carries its time zone.
  BEGIN
    IF TG_OP <> 'INSERT' THEN was := json_build_array({old}); END IF;
    IF TG_OP <> 'DELETE' THEN is_now := json_build_array({new}); END IF;
  EXCEPTION WHEN OTHERS THEN
    BEGIN
      -- A column was retyped, and this session's plan for the lines above is out of date.
      EXECUTE {again} INTO was, is_now USING OLD, NEW;
    EXCEPTION WHEN OTHERS THEN
      -- A column was renamed or dropped. The write goes on, and flushes the table.
      was := NULL; is_now := NULL;
    END;
  END;
  logged := seawall.append({tag}, nullif(was, is_now), is_now);
  RETURN NULL;
END
$seawall_{tag}$;
REVOKE ALL ON FUNCTION seawall.changed_{tag} FROM PUBLIC;
