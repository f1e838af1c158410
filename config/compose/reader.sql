-- The sidecars' role. The feed needs no grant of its own.
CREATE ROLE shop_reader LOGIN PASSWORD 'shop_reader';
GRANT SELECT ON goods TO shop_reader;
