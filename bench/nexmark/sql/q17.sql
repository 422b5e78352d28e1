-- Each day's bids and prices for each auction.
SELECT auction, DATE_FORMAT(ts, 'yyyy-MM-dd') AS dt, COUNT(*) AS bids,
       COUNT(*) FILTER (WHERE price < 10000) AS low_bids,
       COUNT(*) FILTER (WHERE price >= 10000 AND price < 1000000) AS middle_bids,
       COUNT(*) FILTER (WHERE price >= 1000000) AS high_bids,
       MIN(price) AS least_price, MAX(price) AS greatest_price, SUM(price) AS total_price,
       AVG(CAST(price AS DOUBLE)) AS mean_price
FROM bid GROUP BY auction, DATE_FORMAT(ts, 'yyyy-MM-dd')
