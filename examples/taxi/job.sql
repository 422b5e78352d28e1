-- A first look at a file of taxi trips.

CREATE TABLE trips (
  trip_id BIGINT, pickup_at TIMESTAMP(3), dropoff_at TIMESTAMP(3), lat DOUBLE, lon DOUBLE,
  passengers INT, km DOUBLE, fare DOUBLE, tip DOUBLE,
  minutes AS TIMESTAMPDIFF(SECOND, pickup_at, dropoff_at) / 60.0
) WITH ('connector' = 'filesystem', 'path' = 'trips.csv', 'format' = 'csv');

CREATE FUNCTION is_missing(x ANY) RETURN IF(x IS NULL, 1, 0);

CREATE TABLE null_shares WITH ('connector' = 'filesystem', 'path' = 'live/null_shares', 'format' = 'parquet') AS
SELECT COUNT(*) AS trips, AVG(is_missing(lat)) AS place, AVG(is_missing(passengers)) AS passengers,
  AVG(is_missing(fare)) AS fare, AVG(is_missing(tip)) AS tip
FROM trips;

CREATE TABLE hourly WITH ('connector' = 'filesystem', 'path' = 'live/hourly', 'format' = 'parquet') AS
SELECT HOUR(pickup_at) AS `hour`, COUNT(*) AS trips, MEDIAN(60 * km / minutes) AS median_speed,
  COUNT(*) - LAG(COUNT(*)) OVER (ORDER BY HOUR(pickup_at)) AS change
FROM trips
GROUP BY HOUR(pickup_at);

-- More than three interquartile ranges outside the quartiles.
CREATE VIEW judged AS
WITH quartiles AS (SELECT PERCENTILE(fare / km, 0.25) AS q1, PERCENTILE(fare / km, 0.75) AS q3 FROM trips)
SELECT trips.*, fare / km NOT BETWEEN q1 - 3 * (q3 - q1) AND q3 + 3 * (q3 - q1) AS is_outlier
FROM trips CROSS JOIN quartiles;

CREATE TABLE outliers WITH ('connector' = 'filesystem', 'path' = 'live/outliers', 'format' = 'parquet') AS
SELECT trip_id, km, fare FROM judged WHERE is_outlier;

CREATE TABLE correlations WITH ('connector' = 'filesystem', 'path' = 'live/correlations', 'format' = 'parquet') AS
SELECT CORR(km, fare) AS km_fare, CORR(km, fare) FILTER (WHERE NOT is_outlier) AS km_fare_without_outliers,
  CORR(passengers, tip) AS passengers_tip
FROM judged;

CREATE TABLE busiest_cells WITH ('connector' = 'filesystem', 'path' = 'live/busiest_cells', 'format' = 'parquet') AS
SELECT GEOHASH(lat, lon, 6) AS cell, COUNT(*) AS trips, AVG(fare) AS mean_fare
FROM trips
WHERE lat IS NOT NULL
GROUP BY cell
ORDER BY trips DESC, cell
LIMIT 10;
