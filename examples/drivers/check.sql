SET TimeZone = 'America/New_York';

SELECT list(trips ORDER BY as_of) = [168, 167, 167, 168] AS "the weeks in which the clocks change have 167 hours"
FROM driver_week WHERE driver_id = 'hourly' AND as_of IN ('2025-03-09', '2025-03-10', '2025-03-16', '2025-03-17');

CREATE VIEW expected_driver_week AS
WITH local AS (
  SELECT t.* REPLACE (ts::TIMESTAMPTZ::TIMESTAMP AS ts), coalesce(c.name, 'unknown') AS city,
    status = 'completed' AS done, fare.base * (1 - coalesce(commission, 0)) + coalesce(fare.extras.tip, 0) AS earned
  FROM read_json('trips.jsonl', columns = {
    status: 'TEXT', driver: 'STRUCT(id TEXT, rating INT)', route: 'STRUCT(city_id INT, km DOUBLE, stops JSON[])',
    fare: 'STRUCT(base DOUBLE, extras STRUCT(tip DOUBLE))', ts: 'TEXT'}) t
  LEFT JOIN cities c ON route.city_id = c.city_id)
SELECT driver.id AS driver_id, ts::DATE + ahead::INT AS as_of, count_if(done) AS trips,
  avg((NOT done)::INT) AS cancel_rate, sum(earned) FILTER (done) AS earnings, median(route.km) FILTER (done) AS median_km,
  avg(driver.rating) AS rating, count_if(len(route.stops) > 2) AS with_stopover, count_if(hour(ts) < 6) AS at_night,
  count(DISTINCT ts::DATE) AS active_days, mode(city ORDER BY city) AS main_city
FROM local, generate_series(1, 7) days(ahead)
GROUP BY ALL;
