WITH highest AS (SELECT time_bucket(INTERVAL 10 SECOND, ts) AS opened, MAX(price) AS price FROM bid GROUP BY opened)
SELECT auction, price, bidder, ts, extra
FROM bid JOIN highest USING (price)
WHERE ts BETWEEN opened AND opened + INTERVAL 10 SECOND
