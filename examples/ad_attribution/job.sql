-- Credits each order to the buyer's last ad click in the seven days before it.

CREATE TABLE clicks (
  click_id BIGINT, user_id STRING, url STRING, ts TIMESTAMP(3),
  campaign AS PARSE_URL(url, 'QUERY', 'utm_campaign'),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH (
  'connector' = 'kafka', 'topic' = '${PREFIX}.clicks', 'properties.bootstrap.servers' = '${KAFKA}',
  'scan.startup.mode' = 'earliest-offset', 'format' = 'json'
);

CREATE TABLE orders (
  order_id BIGINT, user_id STRING, amount DECIMAL(10, 2), ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH (
  'connector' = 'kafka', 'topic' = '${PREFIX}.orders', 'properties.bootstrap.servers' = '${KAFKA}',
  'scan.startup.mode' = 'earliest-offset', 'format' = 'json'
);

CREATE TABLE attributed WITH ('connector' = 'filesystem', 'path' = 'live/attributed', 'format' = 'parquet') AS
SELECT o.order_id, o.user_id, o.ts, o.amount, c.click_id, COALESCE(c.campaign, 'organic') AS campaign,
  TIMESTAMPDIFF(MINUTE, c.ts, o.ts) AS minutes_to_order
FROM orders o
ASOF JOIN clicks c MATCH_CONDITION (o.ts >= c.ts)
  ON o.user_id = c.user_id AND c.ts >= o.ts - INTERVAL '7' DAY;

CREATE TABLE daily_revenue WITH ('connector' = 'filesystem', 'path' = 'live/daily_revenue', 'format' = 'parquet') AS
SELECT CAST(window_start AS DATE) AS `day`, campaign, COUNT(*) AS orders, SUM(amount) AS revenue
FROM TABLE(TUMBLE(TABLE attributed, DESCRIPTOR(ts), INTERVAL '1' DAY))
GROUP BY window_start, window_end, campaign;
