SELECT time_bucket(INTERVAL 2 SECOND, ts) + to_seconds(later) AS window_end, auction, COUNT(*) AS bids
FROM bid, generate_series(2, 10, 2) hops(later)
GROUP BY window_end, auction
QUALIFY RANK() OVER (PARTITION BY window_end ORDER BY COUNT(*) DESC) = 1
