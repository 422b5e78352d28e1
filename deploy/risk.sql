-- The job that compose.yaml and kubernetes.yaml run. Put your own in its place.
CREATE TABLE payments (
  payment_id BIGINT, card_id STRING, amount DOUBLE, ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH (
  'connector' = 'kafka', 'topic' = 'payments', 'properties.bootstrap.servers' = '${KAFKA}',
  'format' = 'json', 'archive' = 'archive/payments'
);

CREATE TABLE risk WITH ('connector' = 'kafka', 'topic' = 'risk', 'properties.bootstrap.servers' = '${KAFKA}') AS
SELECT payment_id, card_id, ts,
  SUM(amount) OVER (PARTITION BY card_id ORDER BY ts RANGE INTERVAL '7' DAY PRECEDING) AS spend_7d
FROM payments;
