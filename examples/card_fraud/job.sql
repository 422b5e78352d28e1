-- What a fraud model may know about a card at the moment of each payment.

CREATE TABLE payments (
  payment_id BIGINT, card_id STRING, merchant_id BIGINT, amount DOUBLE, lat DOUBLE, lon DOUBLE,
  status STRING COMMENT 'The outcome, decided within two seconds of ts',
  ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH (
  'connector' = 'kafka', 'topic' = '${PREFIX}.payments', 'properties.bootstrap.servers' = '${KAFKA}',
  'scan.startup.mode' = 'earliest-offset', 'format' = 'json'
);

CREATE FUNCTION km_per_hour(metres DOUBLE, seconds BIGINT) RETURN 3.6 * metres / GREATEST(seconds, 1);

CREATE TABLE features WITH ('connector' = 'filesystem', 'path' = 'live/features', 'format' = 'parquet') AS
SELECT payment_id, card_id, ts, amount,
  -- The request itself is known when it is scored, so these include it.
  COUNT(*) OVER last_5m AS attempts_5m,
  COUNT(DISTINCT merchant_id) OVER last_5m AS merchants_5m,
  km_per_hour(
    HAVERSINE_DISTANCE(LAG(lat) OVER card, LAG(lon) OVER card, lat, lon),
    TIMESTAMPDIFF(SECOND, LAG(ts) OVER card, ts)
  ) AS speed,
  -- Its outcome is not, so these read only payments that had been decided by then.
  COUNT(*) FILTER (WHERE status = 'declined') OVER decided_1h AS declines_1h,
  (amount - AVG(amount) FILTER (WHERE status = 'approved') OVER decided_7d)
    / NULLIF(STDDEV(amount) FILTER (WHERE status = 'approved') OVER decided_7d, 0) AS amount_z_score,
  AVG(IF(status = 'declined', 1, 0)) OVER merchant_decided_1d AS merchant_decline_rate
FROM payments
WINDOW
  card AS (PARTITION BY card_id ORDER BY ts, payment_id),
  last_5m AS (PARTITION BY card_id ORDER BY ts RANGE BETWEEN INTERVAL '5' MINUTE PRECEDING AND CURRENT ROW),
  decided_1h AS (PARTITION BY card_id ORDER BY ts
                 RANGE BETWEEN INTERVAL '1' HOUR PRECEDING AND INTERVAL '2' SECOND PRECEDING),
  decided_7d AS (PARTITION BY card_id ORDER BY ts
                 RANGE BETWEEN INTERVAL '7' DAY PRECEDING AND INTERVAL '2' SECOND PRECEDING),
  merchant_decided_1d AS (PARTITION BY merchant_id ORDER BY ts
                          RANGE BETWEEN INTERVAL '1' DAY PRECEDING AND INTERVAL '2' SECOND PRECEDING);
