-- By name and with no CASCADE: the schema may hold something that is not the feed's.
DO $uninstall$
DECLARE
  unused regprocedure;
BEGIN
  FOR unused IN SELECT p.oid FROM pg_proc p
                 WHERE pronamespace = to_regnamespace('{schema}') AND proname ~ '^feed_record_[0-9]+$'
                   AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgfoid = p.oid) LOOP
    EXECUTE format('DROP FUNCTION %s', unused);
  END LOOP;
  IF NOT EXISTS (SELECT FROM pg_proc WHERE pronamespace = to_regnamespace('{schema}') AND proname ~ '^feed_record_[0-9]+$') THEN
    DROP FUNCTION IF EXISTS {schema}.feed_upkeep, {schema}.feed_trim, {schema}.feed_pad, {schema}.feed_secrets, {schema}.feed_secret;
    -- In the order in which a poll locks them, or each could wait for the other.
    DROP MATERIALIZED VIEW IF EXISTS {schema}.feed_seed;
    DROP TABLE IF EXISTS {schema}.feed_log, {schema}.feed_state;
    DROP SEQUENCE IF EXISTS {schema}.feed_pause;
    BEGIN
      DROP SCHEMA IF EXISTS {schema};
    EXCEPTION WHEN dependent_objects_still_exist THEN
    END;
  END IF;
END
$uninstall$;
