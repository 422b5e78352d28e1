-- A card's recent payments, as of each payment. Training and scoring both include this file.

CREATE TABLE payments (
  payment_id BIGINT, card_id STRING, amount DOUBLE, ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH (
  -- In production this would be a Kafka topic.
  'connector' = 'filesystem', 'path' = '${WORK}/arriving', 'format' = 'json', 'source.monitor-interval' = '1 s',
  'archive' = '${WORK}/archive'
);

CREATE VIEW features AS
SELECT payment_id, card_id, ts, amount,
  COUNT(*) OVER last_10m AS payments_10m,
  amount / AVG(amount) OVER last_7d AS amount_to_mean
FROM payments
WINDOW last_10m AS (PARTITION BY card_id ORDER BY ts RANGE INTERVAL '10' MINUTE PRECEDING),
       last_7d AS (PARTITION BY card_id ORDER BY ts RANGE INTERVAL '7' DAY PRECEDING);
