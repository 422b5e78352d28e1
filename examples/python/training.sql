-- Gives each label the features that its card had at the label's own moment, and nothing later.

INCLUDE 'features.sql';

CREATE TABLE labels (card_id STRING, ts TIMESTAMP(3), is_fraud BOOLEAN, WATERMARK FOR ts AS ts);

SELECT l.ts, l.is_fraud, f.amount, f.payments_10m, f.amount_to_mean
FROM labels l
ASOF JOIN features f MATCH_CONDITION (l.ts >= f.ts) ON l.card_id = f.card_id;
