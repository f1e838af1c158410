-- The demo shop: 100,000 goods. Womenswear and phones are its hot categories.

CREATE TABLE goods (
  id int PRIMARY KEY,
  sku varchar(16) NOT NULL UNIQUE,
  name varchar(100) NOT NULL,
  category varchar(32) NOT NULL,
  price_cents int NOT NULL,
  stock int NOT NULL,
  updated_at timestamp NOT NULL DEFAULT current_timestamp
);

INSERT INTO goods (id, sku, name, category, price_cents, stock)
WITH RECURSIVE
  part (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM part WHERE n < 399),
  numbers (n) AS (SELECT high.n * 400 + low.n + 1 FROM part high JOIN part low WHERE high.n < 250)
SELECT n, concat('SKU-', lpad(n, 6, '0')) AS sku,
       concat(elt(n % 5 + 1, 'Linen dress', 'Phone case', 'Tide atlas', 'Watering can', 'Claw hammer'), ' no. ', n) AS name,
       elt(n % 5 + 1, 'womenswear', 'phones', 'books', 'garden', 'tools') AS category,
       199 + n * 37 % 9800 AS price_cents, n * 13 % 500 AS stock
FROM numbers;
