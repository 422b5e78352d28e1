-- Every midnight in New York, one row about each driver's last seven days.

SET 'table.local-time-zone' = 'America/New_York';

CREATE TABLE trips (
  trip_id BIGINT,
  status STRING,
  driver ROW<id STRING, rating INT>,
  route ROW<city_id INT, km DOUBLE, stops ARRAY<ROW<lat DOUBLE, lon DOUBLE>>>,
  fare ROW<base DECIMAL(8, 2), extras MAP<STRING, DECIMAL(8, 2)>>,
  ts TIMESTAMP_LTZ(3),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH (
  'connector' = 'kafka', 'topic' = '${PREFIX}.trips', 'properties.bootstrap.servers' = '${KAFKA}',
  'scan.startup.mode' = 'earliest-offset', 'format' = 'json'
);

CREATE TABLE cities (city_id INT, name STRING, commission DECIMAL(3, 2))
WITH ('connector' = 'filesystem', 'path' = 'cities.csv', 'format' = 'csv');

CREATE VIEW flat AS
SELECT t.driver.id AS driver_id, t.driver.rating, t.route.km, t.status, t.ts,
  COALESCE(c.name, 'unknown') AS city,
  CARDINALITY(t.route.stops) > 2 AS has_stopover,
  t.fare.base * (1 - COALESCE(c.commission, 0)) + COALESCE(t.fare.extras['tip'], 0) AS earned
FROM trips t
LEFT JOIN cities c ON t.route.city_id = c.city_id;

CREATE TABLE driver_week WITH ('connector' = 'filesystem', 'path' = 'live/driver_week', 'format' = 'parquet') AS
SELECT driver_id, CAST(window_end AS DATE) AS as_of,
  COUNT_IF(status = 'completed') AS trips,
  AVG(IF(status = 'cancelled', 1, 0)) AS cancel_rate,
  SUM(earned) FILTER (WHERE status = 'completed') AS earnings,
  MEDIAN(km) FILTER (WHERE status = 'completed') AS median_km,
  AVG(rating) AS rating,
  COUNT_IF(has_stopover) AS with_stopover,
  COUNT_IF(HOUR(ts) < 6) AS at_night,
  COUNT(DISTINCT CAST(ts AS DATE)) AS active_days,
  MODE(city) AS main_city
FROM TABLE(HOP(TABLE flat, DESCRIPTOR(ts), INTERVAL '1' DAY, INTERVAL '7' DAY))
GROUP BY driver_id, window_start, window_end;
