SELECT campaign = 'retargeting' AS "the later of two clicks wins" FROM attributed WHERE user_id = 'two_clicks';

SELECT campaign = 'organic' AS "a click after the order earns nothing" FROM attributed WHERE user_id = 'clicked_after';

SELECT list(campaign ORDER BY user_id) = ['brand', 'organic'] AS "a click counts for exactly seven days"
FROM attributed WHERE user_id IN ('a_week_ago', 'over_a_week_ago');

CREATE VIEW expected_attributed AS
SELECT order_id, o.user_id, o.ts, amount::DECIMAL(10, 2) AS amount, click_id,
  coalesce(split_part(url, 'utm_campaign=', 2), 'organic') AS campaign, date_sub('minute', c.ts, o.ts) AS minutes_to_order
FROM orders o LEFT JOIN clicks c ON o.user_id = c.user_id AND c.ts BETWEEN o.ts - INTERVAL 7 DAY AND o.ts
QUALIFY row_number() OVER (PARTITION BY order_id ORDER BY c.ts DESC) = 1;

CREATE VIEW expected_daily_revenue AS
SELECT ts::DATE AS day, campaign, count(*) AS orders, sum(amount) AS revenue FROM expected_attributed GROUP BY ALL;
