SELECT list(trip_id ORDER BY trip_id) = generate_series(1000, 20000, 1000) AS "the outliers are the mistyped fares"
FROM outliers;

SELECT km_fare < 0.5 AND km_fare_without_outliers > 0.95 AS "twenty bad fares hide the link of fare to distance"
FROM correlations;

SELECT arg_max(hour, trips) = 18 AND arg_min(hour, median_speed) = 18 AS "18:00 is the busiest and slowest hour"
FROM hourly;

SELECT arg_max(cell, trips) = 'dr5rud' AS "the busiest cell is the station's" FROM busiest_cells;

CREATE VIEW expected_null_shares AS
SELECT count(*) AS trips, 1 - count(lat) / count(*) AS place, 1 - count(passengers) / count(*) AS passengers,
  1 - count(fare) / count(*) AS fare, 1 - count(tip) / count(*) AS tip
FROM trips;

CREATE VIEW expected_hourly AS
SELECT *, trips - lag(trips) OVER (ORDER BY hour) AS change
FROM (SELECT hour(pickup_at) AS hour, count(*) AS trips, median(3600 * km / epoch(dropoff_at - pickup_at)) AS median_speed
      FROM trips GROUP BY ALL);

CREATE VIEW expected_outliers AS
SELECT trip_id, km, fare FROM trips, (SELECT quantile_cont(fare / km, [0.25, 0.75]) AS q FROM trips)
WHERE fare / km < 4 * q[1] - 3 * q[2] OR fare / km > 4 * q[2] - 3 * q[1];

CREATE VIEW expected_correlations AS
SELECT corr(km, fare) AS km_fare, corr(km, fare) FILTER (trip_id % 1000 <> 0) AS km_fare_without_outliers,
  corr(passengers, tip) AS passengers_tip
FROM trips;

-- Six letters of five bits each, which alternate between 15 bits of longitude and 15 of latitude.
CREATE MACRO spaced(share) AS
  list_sum([((floor(share * 32768)::BIGINT >> place) & 1) << (2 * place) FOR place IN range(15)])::BIGINT;
CREATE MACRO letters(bits) AS
  array_to_string(['0123456789bcdefghjkmnpqrstuvwxyz'[1 + ((bits >> shift) & 31)] FOR shift IN range(25, -1, -5)], '');

CREATE VIEW expected_busiest_cells AS
SELECT letters(bits) AS cell, count(*) AS trips, avg(fare) AS mean_fare
FROM (SELECT 2 * spaced((lon + 180) / 360) + spaced((lat + 90) / 180) AS bits, fare FROM trips WHERE lat IS NOT NULL)
GROUP BY bits ORDER BY trips DESC, cell LIMIT 10;
