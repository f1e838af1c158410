-- What the shop's pages are made of: categories, reviews of the first 10,000 goods, and their ratings.

CREATE TABLE categories (
  name varchar(32) PRIMARY KEY,
  title varchar(100) NOT NULL
);
INSERT INTO categories (name, title) VALUES
  ('womenswear', 'Womenswear'), ('phones', 'Phones and cases'), ('books', 'Books and maps'),
  ('garden', 'Garden'), ('tools', 'Hand tools');
CREATE INDEX goods_by_price ON goods (category, price_cents);

CREATE TABLE reviews (
  id int AUTO_INCREMENT PRIMARY KEY,
  goods_id int NOT NULL,
  stars int NOT NULL,
  remark text NOT NULL,
  FOREIGN KEY (goods_id) REFERENCES goods (id)
);
CREATE INDEX reviews_by_goods ON reviews (goods_id);
INSERT INTO reviews (goods_id, stars, remark)
SELECT id, stars, remark
FROM goods JOIN (SELECT 5 AS stars, 'Just the thing' AS remark
                 UNION ALL SELECT 4 AS stars, 'Good for the price' AS remark
                 UNION ALL SELECT 2 AS stars, 'Came late' AS remark) opinions ON id % 7 <> stars
WHERE id <= 10000 ORDER BY id, stars;

CREATE VIEW ratings AS
SELECT goods_id, count(*) AS reviews, round(avg(stars), 1) AS stars FROM reviews GROUP BY goods_id;
