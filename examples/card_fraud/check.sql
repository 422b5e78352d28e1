SELECT count(*) = 43 AND bool_and(cards = 2) AS "a payment's outcome changes none of its features"
FROM (SELECT count(*) AS cards FROM features WHERE card_id LIKE 'twin-%'
      GROUP BY ts, amount, attempts_5m, merchants_5m, speed, declines_1h, amount_z_score, merchant_decline_rate);

SELECT list(DISTINCT card_id) = ['stolen'] AS "only the stolen card is declined at many merchants in a burst"
FROM features WHERE merchants_5m >= 5 AND declines_1h >= 4;

SELECT max(speed) BETWEEN 16950 AND 17050 AS "the stolen card goes from London to Sydney in an hour"
FROM features WHERE card_id = 'stolen' AND amount = 1;

CREATE MACRO km(lat1, lon1, lat2, lon2) AS 2 * 6371.0088 * asin(sqrt(
  sin(radians(lat2 - lat1) / 2) ^ 2 + cos(radians(lat1)) * cos(radians(lat2)) * sin(radians(lon2 - lon1) / 2) ^ 2));

CREATE VIEW expected_features AS
SELECT payment_id, card_id, ts, amount, recent.*,
  (SELECT km(q.lat, q.lon, p.lat, p.lon) * 3600 / greatest(epoch(p.ts - q.ts), 1) FROM payments q
   WHERE q.card_id = p.card_id AND (q.ts, q.payment_id) < (p.ts, p.payment_id)
   ORDER BY q.ts DESC, q.payment_id DESC LIMIT 1) AS speed,
  (SELECT count(*) FROM payments q WHERE q.card_id = p.card_id AND q.status = 'declined'
   AND epoch(p.ts - q.ts) BETWEEN 2 AND 3600) AS declines_1h,
  (SELECT (p.amount - avg(q.amount)) / nullif(stddev(q.amount), 0) FROM payments q
   WHERE q.card_id = p.card_id AND q.status = 'approved'
   AND epoch(p.ts - q.ts) BETWEEN 2 AND 7 * 86400) AS amount_z_score,
  (SELECT avg((q.status = 'declined')::INT) FROM payments q
   WHERE q.merchant_id = p.merchant_id AND epoch(p.ts - q.ts) BETWEEN 2 AND 86400) AS merchant_decline_rate
FROM payments p, LATERAL (
  SELECT count(*) AS attempts_5m, count(DISTINCT q.merchant_id) AS merchants_5m FROM payments q
  WHERE q.card_id = p.card_id AND epoch(p.ts - q.ts) BETWEEN 0 AND 300) recent;
