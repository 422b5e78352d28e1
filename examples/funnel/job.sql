-- How many ad clicks lead to a cart and then an order, and how many new users are back a week later.

CREATE TABLE events (
  user_id STRING,
  kind STRING COMMENT 'signup, click, cart or order',
  channel STRING,
  ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH (
  'connector' = 'kafka', 'topic' = '${PREFIX}.events', 'properties.bootstrap.servers' = '${KAFKA}',
  'scan.startup.mode' = 'earliest-offset', 'format' = 'json'
);

-- Each step must follow the one before within half an hour, so the funnel is built from its end.
CREATE VIEW before_orders AS
SELECT *, BOOL_OR(kind = 'order') OVER next_30m AS order_follows
FROM events
WINDOW next_30m AS (PARTITION BY user_id ORDER BY ts RANGE BETWEEN CURRENT ROW AND INTERVAL '30' MINUTE FOLLOWING);

CREATE VIEW clicks AS
SELECT channel, ts,
  BOOL_OR(kind = 'cart') OVER next_30m AS carted,
  BOOL_OR(kind = 'cart' AND order_follows) OVER next_30m AS ordered
FROM before_orders
WINDOW next_30m AS (PARTITION BY user_id ORDER BY ts RANGE BETWEEN CURRENT ROW AND INTERVAL '30' MINUTE FOLLOWING)
QUALIFY kind = 'click';

CREATE TABLE funnel WITH ('connector' = 'filesystem', 'path' = 'live/funnel', 'format' = 'parquet') AS
SELECT CAST(window_start AS DATE) AS `day`, channel,
  COUNT(*) AS clicks, COUNT_IF(carted) AS carts, COUNT_IF(ordered) AS orders
FROM TABLE(TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '1' DAY))
GROUP BY window_start, window_end, channel;

-- Day 7 is the seventh calendar day after the signup's. The bounds on time say how long to wait for it.
CREATE VIEW comebacks AS
SELECT s.user_id, s.ts, e.user_id AS returned_id
FROM events s
LEFT JOIN events e
  ON e.user_id = s.user_id
  AND e.ts BETWEEN s.ts + INTERVAL '6' DAY AND s.ts + INTERVAL '8' DAY
  AND TIMESTAMPDIFF(DAY, CAST(s.ts AS DATE), CAST(e.ts AS DATE)) = 7
WHERE s.kind = 'signup';

CREATE TABLE retention WITH ('connector' = 'filesystem', 'path' = 'live/retention', 'format' = 'parquet') AS
SELECT CAST(window_start AS DATE) AS cohort, COUNT(DISTINCT user_id) AS signups,
  COUNT(DISTINCT returned_id) AS back_on_day_7,
  100.0 * COUNT(DISTINCT returned_id) / COUNT(DISTINCT user_id) AS percent
FROM TABLE(TUMBLE(TABLE comebacks, DESCRIPTOR(ts), INTERVAL '1' DAY))
GROUP BY window_start, window_end;
