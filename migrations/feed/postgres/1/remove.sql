-- By name and with no CASCADE: the schema may hold something that is not the feed's.
DO $uninstall$
DECLARE
  unused regprocedure;
BEGIN
  IF to_regproc('seawall.installation') IS NULL THEN
    RETURN;
  END IF;
  FOR unused IN SELECT p.oid FROM pg_proc p
                 WHERE pronamespace = 'seawall'::regnamespace AND proname ~ '^changed_[0-9]+$'
                   AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgfoid = p.oid) LOOP
    EXECUTE format('DROP FUNCTION %s', unused);
  END LOOP;
  IF NOT EXISTS (SELECT FROM pg_proc WHERE pronamespace = 'seawall'::regnamespace AND proname ~ '^changed_[0-9]+$') THEN
    DROP FUNCTION IF EXISTS seawall.poll, seawall.entries, seawall.witness, seawall.definition, seawall.type_version,
                            seawall.follow_up, seawall.tidy, seawall.laps, seawall.head, seawall.is_sampled,
                            seawall.installation;
    -- In the order in which a poll locks them, or each could wait for the other.
    DROP SEQUENCE IF EXISTS seawall.lap_0, seawall.lap_1, seawall.lap_2, seawall.lap_3;
    DROP SEQUENCE IF EXISTS seawall.head;
    DROP TABLE IF EXISTS seawall.log_0, seawall.log_1, seawall.log_2, seawall.log_3;
    BEGIN
      DROP SCHEMA seawall;
    EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege THEN
    END;
  END IF;
END
$uninstall$;
