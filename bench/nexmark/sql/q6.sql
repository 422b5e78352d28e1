-- At each sale, the mean price of that seller's last ten.
WITH ranked AS (
  SELECT a.id, a.seller, b.price, b.ts, ROW_NUMBER() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.ts) AS place
  FROM auction a JOIN bid b ON b.auction = a.id AND b.ts BETWEEN a.ts AND a.expires
)
SELECT seller, id AS auction,
       AVG(CAST(price AS DOUBLE))
         OVER (PARTITION BY seller ORDER BY ts ROWS BETWEEN 9 PRECEDING AND CURRENT ROW) AS mean_price
FROM ranked WHERE place = 1
