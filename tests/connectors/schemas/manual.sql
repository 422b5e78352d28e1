-- The tables that the docs' queries read without declaring them.
CREATE TABLE payments (
  payment_id BIGINT, card_id STRING, amount DOUBLE, currency STRING, country STRING, merchant STRING, status STRING,
  disputed BOOLEAN, ts TIMESTAMP(3), WATERMARK FOR ts AS ts
) WITH (
  'connector' = 'datagen', 'number-of-rows' = '500', 'fields.ts.step' = '20 s', 'fields.payment_id.max' = '400',
  'fields.card_id.max' = '3', 'fields.amount.values' = '0.5,1,1.5,300', 'fields.currency.values' = 'EUR,GBP',
  'fields.status.values' = 'approved,declined'
);
CREATE TABLE settlements (settlement_id BIGINT, payment_id BIGINT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
WITH ('connector' = 'datagen', 'number-of-rows' = '500', 'fields.ts.step' = '20 s', 'fields.payment_id.max' = '400');
CREATE TABLE rates (
  currency STRING, rate DOUBLE, ts TIMESTAMP(3), WATERMARK FOR ts AS ts, PRIMARY KEY (currency) NOT ENFORCED
) WITH ('connector' = 'datagen', 'number-of-rows' = '50', 'fields.ts.step' = '1 min', 'fields.currency.values' = 'EUR,GBP');
CREATE VIEW features AS SELECT card_id, ts, 1 AS payments_5m, amount AS spend_7d FROM payments;

CREATE TABLE clicks (ad_id BIGINT, user_id BIGINT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
WITH ('connector' = 'datagen', 'number-of-rows' = '500', 'fields.ts.step' = '20 s', 'fields.user_id.max' = '9');
CREATE TABLE orders (
  order_id BIGINT, user_id BIGINT, amount DOUBLE, ts TIMESTAMP(3),
  lines AS ARRAY[NAMED_STRUCT('sku', 'a', 'quantity', user_id)], WATERMARK FOR ts AS ts
) WITH ('connector' = 'datagen', 'number-of-rows' = '100', 'fields.ts.step' = '1 min', 'fields.user_id.max' = '9');
CREATE VIEW hourly_views AS SELECT user_id, window_start, window_end, COUNT(*) AS views
FROM TABLE(TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '1' HOUR)) GROUP BY user_id, window_start, window_end;
CREATE VIEW hourly_orders AS SELECT user_id, window_start, window_end, COUNT(*) AS orders
FROM TABLE(TUMBLE(TABLE orders, DESCRIPTOR(ts), INTERVAL '1' HOUR)) GROUP BY user_id, window_start, window_end;

CREATE TABLE rides (driver_id BIGINT, city_id BIGINT, lat DOUBLE, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
WITH ('connector' = 'datagen', 'number-of-rows' = '50', 'fields.city_id.max' = '2');
CREATE VIEW cities AS SELECT * FROM (VALUES (0, 'Oslo'), (1, 'Lima')) AS known (city_id, name);
CREATE VIEW trips AS SELECT ts, NAMED_STRUCT('lat', lat, 'lon', lat) AS pickup, '{"fare": {"tip": 2}}' AS extra,
  ARRAY[NAMED_STRUCT('name', 'station')] AS stops FROM rides;
CREATE TABLE heartbeats (device_id BIGINT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
WITH ('connector' = 'datagen', 'number-of-rows' = '50', 'fields.ts.step' = '20 s', 'fields.device_id.max' = '3');
