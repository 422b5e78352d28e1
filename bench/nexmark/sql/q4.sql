-- The mean winning price in each category.
WITH won AS (
  SELECT a.id, a.category, MAX(b.price) AS price
  FROM auction a JOIN bid b ON b.auction = a.id AND b.ts BETWEEN a.ts AND a.expires
  GROUP BY a.id, a.category
)
SELECT category, AVG(CAST(price AS DOUBLE)) AS mean_price FROM won GROUP BY category
