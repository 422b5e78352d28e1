-- Scores every payment as it arrives. `fraud_score` is the fitted model, from fraud.py.

INCLUDE 'features.sql';

CREATE TABLE scores WITH ('connector' = 'filesystem', 'path' = '${WORK}/scores', 'format' = 'parquet') AS
SELECT payment_id, card_id, ts, fraud_score(amount, payments_10m, amount_to_mean) AS score
FROM features;
