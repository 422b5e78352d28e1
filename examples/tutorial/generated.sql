-- A payment a minute throughout March 2025, by 200 cards.
CREATE TABLE generated (payment_id BIGINT, card INT, cents INT, ts TIMESTAMP(3)) WITH (
  'connector' = 'datagen', 'number-of-rows' = '44640', 'rows-per-second' = '1000000',
  'fields.payment_id.kind' = 'sequence', 'fields.card.max' = '199',
  'fields.cents.min' = '100', 'fields.cents.max' = '9999',
  'fields.ts.start' = '2025-03-01 00:00:00', 'fields.ts.step' = '1 min'
);

CREATE VIEW march AS
SELECT payment_id, 'c_' || CAST(card AS STRING) AS card_id, cents / 100.0 AS amount, ts FROM generated;
