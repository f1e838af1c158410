-- The demo shop: 100,000 goods. Womenswear and phones are its hot categories.

CREATE TABLE goods (
  id integer PRIMARY KEY,
  sku text NOT NULL UNIQUE,
  name text NOT NULL,
  category text NOT NULL,
  price_cents integer NOT NULL,
  stock integer NOT NULL,
  updated_at timestamptz(0) NOT NULL DEFAULT now()
);

INSERT INTO goods (id, sku, name, category, price_cents, stock)
SELECT n, 'SKU-' || lpad(n::text, 6, '0') AS sku, item || ' no. ' || n AS name, category,
       199 + n * 37 % 9800 AS price_cents, n * 13 % 500 AS stock
FROM generate_series(1, 100000) n
JOIN (VALUES (0, 'womenswear', 'Linen dress'), (1, 'phones', 'Phone case'), (2, 'books', 'Tide atlas'),
             (3, 'garden', 'Watering can'), (4, 'tools', 'Claw hammer')) kinds (place, category, item)
  ON place = n % 5;
