-- Fills the tutorial's topic, which has kept only the month's last week.
INCLUDE 'generated.sql';

CREATE TABLE payments WITH (
  'connector' = 'kafka', 'topic' = 'payments', 'properties.bootstrap.servers' = '${KAFKA}',
  'format' = 'json', 'key.format' = 'raw', 'key.fields' = 'card_id'
) AS SELECT * FROM march WHERE ts >= TIMESTAMP '2025-03-25 00:00:00';
