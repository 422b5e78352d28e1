-- One alert each time an account goes above five failed logins in five minutes.

CREATE TABLE logins (
  account STRING, ip STRING, succeeded BOOLEAN, ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH (
  'connector' = 'kafka', 'topic' = '${PREFIX}.logins', 'properties.bootstrap.servers' = '${KAFKA}',
  'scan.startup.mode' = 'earliest-offset', 'format' = 'json'
);

CREATE VIEW failures AS
SELECT LOWER(account) AS account, ts,
  COUNT(*) OVER last_5m AS failures_5m,
  LISTAGG(DISTINCT ip) OVER last_5m AS ips
FROM logins
WHERE NOT succeeded
WINDOW last_5m AS (PARTITION BY LOWER(account) ORDER BY ts RANGE BETWEEN INTERVAL '5' MINUTE PRECEDING AND CURRENT ROW);

-- Stays quiet while an attack goes on: until five minutes pass without a failure above the limit.
SET 'table.exec.state.ttl' = '5 min';

CREATE TABLE alerts WITH ('connector' = 'filesystem', 'path' = 'live/alerts', 'format' = 'parquet') AS
SELECT account, ts, failures_5m, ips
FROM failures
WHERE failures_5m > 5
QUALIFY ROW_NUMBER() OVER (PARTITION BY account ORDER BY ts) = 1;
