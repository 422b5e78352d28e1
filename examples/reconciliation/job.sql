-- Matches our payments with the bank's settlements, and reports whatever does not add up.

CREATE TABLE payments (
  reference STRING, amount DECIMAL(12, 2), ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH (
  'connector' = 'kafka', 'topic' = '${PREFIX}.payments', 'properties.bootstrap.servers' = '${KAFKA}',
  'scan.startup.mode' = 'earliest-offset', 'format' = 'json'
);

CREATE TABLE settlements (
  settlement_id BIGINT, memo STRING, net DECIMAL(12, 2), fee DECIMAL(12, 2), ts TIMESTAMP(3),
  reference AS REGEXP_EXTRACT(UPPER(memo), 'PAY-\d+'),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH (
  'connector' = 'kafka', 'topic' = '${PREFIX}.settlements', 'properties.bootstrap.servers' = '${KAFKA}',
  'scan.startup.mode' = 'earliest-offset', 'format' = 'json'
);

-- The bank sends some messages again, within a day.
SET 'table.exec.state.ttl' = '1 d';

CREATE VIEW settled_once AS
SELECT * FROM settlements QUALIFY ROW_NUMBER() OVER (PARTITION BY settlement_id ORDER BY ts) = 1;

CREATE TABLE breaks WITH ('connector' = 'filesystem', 'path' = 'live/breaks', 'format' = 'parquet') AS
SELECT COALESCE(p.reference, s.reference) AS reference, s.settlement_id,
  CASE WHEN s.settlement_id IS NULL THEN 'not settled'
       WHEN p.reference IS NULL THEN 'no such payment'
       ELSE 'wrong amount' END AS problem,
  COALESCE(s.net + s.fee, 0) - COALESCE(p.amount, 0) AS difference
FROM payments p
FULL JOIN settled_once s ON p.reference = s.reference AND s.ts BETWEEN p.ts AND p.ts + INTERVAL '2' DAY
WHERE p.amount IS DISTINCT FROM s.net + s.fee;
