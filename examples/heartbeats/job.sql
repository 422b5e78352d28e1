-- Devices report every 30 seconds. Says when one has been silent for 90, and when it is back.

CREATE TABLE heartbeats (
  device_id STRING,
  status STRING COMMENT 'ok, or stopping before a planned shutdown',
  ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH (
  'connector' = 'kafka', 'topic' = '${PREFIX}.heartbeats', 'properties.bootstrap.servers' = '${KAFKA}',
  'scan.startup.mode' = 'earliest-offset', 'format' = 'json',
  -- Time must go on even if every device falls silent.
  'follow-clock' = 'true'
);

CREATE TABLE missing WITH ('connector' = 'filesystem', 'path' = 'live/missing', 'format' = 'parquet') AS
SELECT device_id, ts AS last_seen, ts + INTERVAL '90' SECOND AS noticed_at
FROM heartbeats h
WHERE status <> 'stopping'
  AND NOT EXISTS (
    SELECT 1 FROM heartbeats later
    WHERE later.device_id = h.device_id AND later.ts > h.ts AND later.ts <= h.ts + INTERVAL '90' SECOND);

CREATE TABLE recovered WITH ('connector' = 'filesystem', 'path' = 'live/recovered', 'format' = 'parquet') AS
SELECT device_id, ts AS back_at, TIMESTAMPDIFF(SECOND, LAG(ts) OVER device, ts) AS silent_seconds
FROM heartbeats
WINDOW device AS (PARTITION BY device_id ORDER BY ts)
QUALIFY silent_seconds > 90 AND LAG(status) OVER device <> 'stopping';
