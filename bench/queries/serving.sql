-- Features of each payment's card and of its merchant, and each card's latest for lookups.
CREATE VIEW scored AS
SELECT payment_id, card_id, ts,
  COUNT(*) OVER card_5m AS payments_5m,
  COUNT(*) FILTER (WHERE status = 'declined') OVER card_5m AS declined_5m,
  SUM(amount) OVER card_24h AS spend_24h,
  MAX(amount) OVER card_24h AS max_amount_24h,
  COUNT(DISTINCT merchant_id) OVER card_24h AS merchants_24h,
  LAG(ts) OVER (PARTITION BY card_id ORDER BY ts) AS previous_ts,
  COUNT(*) OVER merchant_1h AS merchant_payments_1h,
  AVG(amount) OVER merchant_1h AS merchant_mean_1h
FROM payments
WINDOW
  card_5m AS (PARTITION BY card_id ORDER BY ts RANGE BETWEEN INTERVAL '5' MINUTE PRECEDING AND CURRENT ROW),
  card_24h AS (PARTITION BY card_id ORDER BY ts RANGE BETWEEN INTERVAL '24' HOUR PRECEDING AND CURRENT ROW),
  merchant_1h AS (PARTITION BY merchant_id ORDER BY ts RANGE BETWEEN INTERVAL '1' HOUR PRECEDING AND CURRENT ROW);

CREATE TABLE latest (PRIMARY KEY (card_id) NOT ENFORCED) WITH ('connector' = 'serve') AS SELECT * FROM scored;
