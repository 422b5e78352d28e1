SELECT (spend_30d, plan) = (10, 'free') AS "nothing from the label's moment or after it leaks in"
FROM training_set WHERE customer_id = 'edge';

SELECT (orders_7d, hours_since_order) = (0, 240) AS "windows end at the label, not at the last order before it"
FROM training_set WHERE customer_id = 'edge';

CREATE VIEW expected_training_set AS
SELECT l.customer_id, l.ts, churned AS label, history.*,
  (SELECT arg_max(plan, p.ts) FROM plan_changes p WHERE p.customer_id = l.customer_id AND p.ts < l.ts) AS plan
FROM labels l, LATERAL (
  SELECT count(*) FILTER (o.ts >= l.ts - INTERVAL 7 DAY) AS orders_7d, count(*) AS orders_30d,
    coalesce(sum(amount), 0) AS spend_30d, date_sub('hour', max(o.ts), l.ts) AS hours_since_order
  FROM orders o WHERE o.customer_id = l.customer_id AND o.ts < l.ts AND o.ts >= l.ts - INTERVAL 30 DAY) history;
