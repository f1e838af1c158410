-- The demo shop: 100,000 goods. Womenswear and phones are its hot categories.

CREATE TABLE goods (
  id INTEGER PRIMARY KEY,
  sku TEXT NOT NULL UNIQUE,
  name TEXT NOT NULL,
  category TEXT NOT NULL,
  price_cents INTEGER NOT NULL,
  stock INTEGER NOT NULL,
  updated_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%S', 'now'))
);

WITH RECURSIVE
  numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 100000),
  kinds (place, category, item) AS (VALUES
    (0, 'womenswear', 'Linen dress'), (1, 'phones', 'Phone case'), (2, 'books', 'Tide atlas'),
    (3, 'garden', 'Watering can'), (4, 'tools', 'Claw hammer'))
INSERT INTO goods (id, sku, name, category, price_cents, stock)
SELECT n, printf('SKU-%06d', n) AS sku, item || ' no. ' || n AS name, category,
       199 + n * 37 % 9800 AS price_cents, n * 13 % 500 AS stock
FROM numbers JOIN kinds ON place = n % 5;
