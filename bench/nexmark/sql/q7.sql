-- The bids at the highest price of each ten seconds.
WITH highest AS (
  SELECT window_end, MAX(price) AS price
  FROM TABLE(TUMBLE(TABLE bid, DESCRIPTOR(ts), INTERVAL '10' SECOND))
  GROUP BY window_start, window_end
)
SELECT b.auction, b.price, b.bidder, b.ts, b.extra
FROM bid b JOIN highest h ON h.price = b.price
WHERE b.ts BETWEEN h.window_end - INTERVAL '10' SECOND AND h.window_end
