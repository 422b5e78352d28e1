-- Gives each label the features that were true at its own moment.

CREATE TABLE orders (
  customer_id STRING, amount DOUBLE, ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH (
  'connector' = 'kafka', 'topic' = '${PREFIX}.orders', 'properties.bootstrap.servers' = '${KAFKA}',
  'scan.startup.mode' = 'earliest-offset', 'format' = 'json'
);

CREATE TABLE plan_changes (
  customer_id STRING, plan STRING, ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH (
  'connector' = 'kafka', 'topic' = '${PREFIX}.plan_changes', 'properties.bootstrap.servers' = '${KAFKA}',
  'scan.startup.mode' = 'earliest-offset', 'format' = 'json'
);

CREATE TABLE labels (customer_id STRING, ts TIMESTAMP(3), churned BOOLEAN, WATERMARK FOR ts AS ts)
WITH ('connector' = 'filesystem', 'path' = 'labels.csv', 'format' = 'csv');

CREATE VIEW moments AS SELECT customer_id, ts, churned AS label FROM labels;

INCLUDE 'features.sql';

CREATE TABLE training_set WITH ('connector' = 'filesystem', 'path' = 'live/training_set', 'format' = 'parquet') AS
SELECT f.*, p.plan
FROM features f
ASOF JOIN plan_changes p MATCH_CONDITION (f.ts > p.ts) ON f.customer_id = p.customer_id;
