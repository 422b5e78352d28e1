-- A customer's features at any moment. The job that includes this file says which moments it wants, and what it knows
-- of each, in a view `moments (customer_id, ts, label)`.

CREATE VIEW timeline AS
SELECT customer_id, ts, amount, NULL AS label, FALSE AS is_asked FROM orders
UNION ALL
SELECT customer_id, ts, NULL, label, TRUE FROM moments;

-- Frames end just before the moment: an order at that very instant may be the outcome to predict.
CREATE VIEW features AS
SELECT customer_id, ts, label,
  COUNT(amount) OVER before_7d AS orders_7d,
  COUNT(amount) OVER before_30d AS orders_30d,
  COALESCE(SUM(amount) OVER before_30d, 0) AS spend_30d,
  TIMESTAMPDIFF(HOUR, MAX(ts) FILTER (WHERE NOT is_asked) OVER before_30d, ts) AS hours_since_order
FROM timeline
WINDOW
  before_7d AS (PARTITION BY customer_id ORDER BY ts
                RANGE BETWEEN INTERVAL '7' DAY PRECEDING AND INTERVAL '0.001' SECOND PRECEDING),
  before_30d AS (PARTITION BY customer_id ORDER BY ts
                 RANGE BETWEEN INTERVAL '30' DAY PRECEDING AND INTERVAL '0.001' SECOND PRECEDING)
QUALIFY is_asked;
