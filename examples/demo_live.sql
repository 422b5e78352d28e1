-- Generated payments at the clock's own pace: the job whose page `samestream demo` shows at its end.

CREATE TABLE payments (
  payment_id BIGINT, card_id BIGINT NOT NULL, merchant STRING, amount DECIMAL(8, 2), status STRING, ts TIMESTAMP(3),
  CONSTRAINT positive_amount CHECK (amount > 0),
  WATERMARK FOR ts AS ts - INTERVAL '2' SECOND
) WITH (
  'connector' = 'datagen', 'rows-per-second' = '2000',
  'fields.payment_id.kind' = 'sequence',
  'fields.card_id.max' = '20000', 'fields.card_id.null-rate' = '0.0002',
  'fields.merchant.values' = 'grocer, grocer, grocer, grocer, fuel, fuel, fuel, cafe, cafe, books, cinema, airline',
  'fields.amount.min' = '-0.05', 'fields.amount.max' = '200',
  'fields.status.values' = 'approved, approved, approved, approved, declined',
  'fields.ts.start' = '${NOW}', 'fields.ts.max-past' = '1500 ms'
);

CREATE TABLE card_velocity (PRIMARY KEY (card_id) NOT ENFORCED) WITH ('connector' = 'serve') AS
SELECT card_id, ts, amount,
  COUNT(*) OVER last_5m AS n_5m,
  COUNT(*) FILTER (WHERE status = 'declined') OVER last_5m AS declined_5m,
  SUM(amount) OVER last_5m AS spend_5m
FROM payments
WINDOW last_5m AS (PARTITION BY card_id ORDER BY ts RANGE INTERVAL '5' MINUTE PRECEDING);

CREATE TABLE merchant_sales (PRIMARY KEY (merchant) NOT ENFORCED) WITH ('connector' = 'serve') AS
SELECT merchant, window_end, COUNT(*) AS payments, SUM(amount) AS sales
FROM TABLE(TUMBLE(TABLE payments, DESCRIPTOR(ts), INTERVAL '5' SECOND))
GROUP BY merchant, window_start, window_end;
