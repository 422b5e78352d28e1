SELECT bidder, time_bucket(INTERVAL 10 SECOND, logged_at) AS window_start,
       window_start + INTERVAL 10 SECOND AS window_end, COUNT(*) AS bids
FROM logged_bid GROUP BY ALL
