-- The sidecars' role. REPLICATION lets it follow changes by logical decoding.
CREATE ROLE shop_reader LOGIN REPLICATION PASSWORD 'shop_reader';
GRANT SELECT ON goods TO shop_reader;
