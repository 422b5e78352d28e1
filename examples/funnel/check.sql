SELECT (clicks, carts, orders) = (4, 2, 1) AS "steps count only in order and in time, also across midnight"
FROM funnel WHERE channel = 'poster';

SELECT (signups, back_on_day_7) = (4, 2) AS "day 7 runs from midnight to midnight"
FROM retention ORDER BY cohort LIMIT 1;

CREATE VIEW expected_funnel AS
SELECT click.ts::DATE AS day, click.channel, count(DISTINCT click.rowid) AS clicks,
  count(DISTINCT click.rowid) FILTER (cart.ts IS NOT NULL) AS carts,
  count(DISTINCT click.rowid) FILTER (sale.ts IS NOT NULL) AS orders
FROM events click
LEFT JOIN events cart
  ON cart.user_id = click.user_id AND cart.kind = 'cart' AND epoch(cart.ts - click.ts) BETWEEN 0 AND 1800
LEFT JOIN events sale
  ON sale.user_id = cart.user_id AND sale.kind = 'order' AND epoch(sale.ts - cart.ts) BETWEEN 0 AND 1800
WHERE click.kind = 'click'
GROUP BY ALL;

CREATE VIEW expected_retention AS
SELECT cohort, count(*) AS signups, count_if(is_back) AS back_on_day_7, 100 * avg(is_back::INT) AS percent
FROM (SELECT min(ts::DATE) AS cohort, list_contains(list(ts::DATE), cohort + 7) AS is_back FROM events GROUP BY user_id)
GROUP BY cohort;
