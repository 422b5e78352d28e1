-- Card velocity from generated payments: the job that `samestream demo` runs.

CREATE TABLE payments (
  payment_id BIGINT, card_id BIGINT, merchant_id BIGINT, amount DECIMAL(8, 2), status STRING, ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH (
  'connector' = 'datagen', 'number-of-rows' = '${PAYMENTS}', 'rows-per-second' = '300000',
  'fields.payment_id.kind' = 'sequence',
  'fields.card_id.max' = '2000',
  'fields.merchant_id.max' = '300',
  'fields.amount.min' = '1', 'fields.amount.max' = '200',
  'fields.status.values' = 'approved, approved, approved, approved, declined',
  'fields.ts.step' = '200 ms', 'fields.ts.max-past' = '4 s'
);

CREATE TABLE card_velocity WITH ('connector' = 'filesystem', 'path' = '${OUT}/card_velocity') AS
SELECT payment_id, card_id, ts, amount,
  COUNT(*) OVER last_5m AS n_5m,
  COUNT(*) FILTER (WHERE status = 'declined') OVER last_1h AS declined_1h,
  SUM(amount) OVER last_1h AS spend_1h,
  AVG(CAST(amount AS DOUBLE)) OVER last_24h AS mean_24h,
  COUNT(DISTINCT merchant_id) OVER last_24h AS shops_24h
FROM payments
WINDOW
  last_5m AS (PARTITION BY card_id ORDER BY ts RANGE BETWEEN INTERVAL '5' MINUTE PRECEDING AND CURRENT ROW),
  last_1h AS (PARTITION BY card_id ORDER BY ts RANGE BETWEEN INTERVAL '1' HOUR PRECEDING AND CURRENT ROW),
  last_24h AS (PARTITION BY card_id ORDER BY ts RANGE BETWEEN INTERVAL '24' HOUR PRECEDING AND CURRENT ROW);

-- The events themselves, for the replay to read.
CREATE TABLE payment_log WITH ('connector' = 'filesystem', 'path' = '${OUT}/payment_log') AS
SELECT * FROM payments;
