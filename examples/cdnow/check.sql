-- DuckDB runs the job's own SELECT.
CREATE VIEW expected_features AS
SELECT order_id, customer_id, ts, amount,
  COUNT(*) OVER last_7d AS orders_7d,
  SUM(amount) OVER last_7d AS spend_7d,
  COUNT(*) OVER last_30d AS orders_30d,
  SUM(amount) OVER last_30d AS spend_30d,
  SUM(cds) OVER last_30d AS cds_30d,
  COUNT(*) OVER last_365d AS orders_365d,
  SUM(amount) OVER last_365d AS spend_365d,
  AVG(amount) OVER last_365d AS mean_amount_365d,
  MAX(amount) OVER last_365d AS max_amount_365d,
  COUNT(DISTINCT ts) OVER last_365d AS active_days_365d,
  ROW_NUMBER() OVER history AS order_number,
  LAG(ts) OVER history AS previous_ts
FROM orders
WINDOW
  last_7d AS (PARTITION BY customer_id ORDER BY ts RANGE BETWEEN INTERVAL '7' DAY PRECEDING AND CURRENT ROW),
  last_30d AS (PARTITION BY customer_id ORDER BY ts RANGE BETWEEN INTERVAL '30' DAY PRECEDING AND CURRENT ROW),
  last_365d AS (PARTITION BY customer_id ORDER BY ts RANGE BETWEEN INTERVAL '365' DAY PRECEDING AND CURRENT ROW),
  history AS (PARTITION BY customer_id ORDER BY ts, order_id);
