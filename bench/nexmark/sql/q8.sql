-- People who opened an auction in the ten seconds in which they signed up.
WITH newcomers AS (
  SELECT id, name, window_start, window_end
  FROM TABLE(TUMBLE(TABLE person, DESCRIPTOR(ts), INTERVAL '10' SECOND))
  GROUP BY id, name, window_start, window_end
), sellers AS (
  SELECT seller, window_start, window_end
  FROM TABLE(TUMBLE(TABLE auction, DESCRIPTOR(ts), INTERVAL '10' SECOND))
  GROUP BY seller, window_start, window_end
)
SELECT n.id, n.name, n.window_start
FROM newcomers n JOIN sellers s ON s.seller = n.id AND s.window_start = n.window_start AND s.window_end = n.window_end
