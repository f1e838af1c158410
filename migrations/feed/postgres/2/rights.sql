-- The owner's default privileges, or a restore without privileges, may have opened what must be closed.
DO $rights$
DECLARE
  statement text;
BEGIN
  FOR statement IN
    SELECT DISTINCT format('REVOKE ALL ON %s FROM %s CASCADE', object,
                           CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
    FROM (SELECT oid::regclass::text, relowner, relacl FROM pg_class
          WHERE relnamespace = '{schema}'::regnamespace AND relname = 'feed_seed'
          UNION ALL
          SELECT 'FUNCTION ' || oid::regprocedure, proowner, coalesce(proacl, acldefault('f', proowner)) FROM pg_proc
          WHERE pronamespace = '{schema}'::regnamespace AND proname ~ '^feed_(secret|pad|trim|record_[0-9]+)$'
         ) closed (object, owner, acl), aclexplode(acl)
    WHERE grantee <> owner
  LOOP
    EXECUTE statement;
  END LOOP;
END
$rights$;
