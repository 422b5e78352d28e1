WITH marked AS (
  SELECT bidder, ts, ts - LAG(ts) OVER (PARTITION BY bidder ORDER BY ts) > INTERVAL 10 SECOND AS opens FROM bid
), numbered AS (
  SELECT bidder, ts, COUNT(*) FILTER (opens) OVER (PARTITION BY bidder ORDER BY ts) AS session FROM marked
)
SELECT bidder, MIN(ts) AS window_start, MAX(ts) + INTERVAL 10 SECOND AS window_end, COUNT(*) AS bids
FROM numbered GROUP BY bidder, session
