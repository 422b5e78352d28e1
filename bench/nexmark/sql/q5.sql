-- Every two seconds, the auctions with the most bids in the last ten.
WITH counted AS (
  SELECT auction, window_start, window_end, COUNT(*) AS bids
  FROM TABLE(HOP(TABLE bid, DESCRIPTOR(ts), INTERVAL '2' SECOND, INTERVAL '10' SECOND))
  GROUP BY auction, window_start, window_end
), busiest AS (
  SELECT window_start, window_end, MAX(bids) AS bids FROM counted GROUP BY window_start, window_end
)
SELECT c.window_end, c.auction, c.bids
FROM counted c JOIN busiest b ON b.window_start = c.window_start AND b.window_end = c.window_end AND c.bids >= b.bids
