-- The bids of each bidder in each ten seconds of Kafka's time, which unlike processing time can be replayed.
SELECT bidder, window_start, window_end, COUNT(*) AS bids
FROM TABLE(TUMBLE(TABLE logged_bid, DESCRIPTOR(logged_at), INTERVAL '10' SECOND))
GROUP BY bidder, window_start, window_end
