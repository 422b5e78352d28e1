SELECT list(device_id ORDER BY device_id) = ['a_second_late', 'dies']
  AS "a death and a gap of 91 seconds are noticed, but not a gap of 90 or a planned stop"
FROM missing WHERE device_id NOT LIKE 'sensor%';

SELECT list(device_id) = ['dies'] AS "every missing device but the dead one recovers"
FROM missing m ANTI JOIN recovered r ON m.device_id = r.device_id AND epoch(back_at - last_seen) = silent_seconds;

CREATE VIEW gaps AS
SELECT *, lead(ts) OVER (PARTITION BY device_id ORDER BY ts) AS next FROM heartbeats
QUALIFY status = 'ok' AND (next IS NULL OR epoch(next - ts) > 90);

CREATE VIEW expected_missing AS SELECT device_id, ts AS last_seen, ts + INTERVAL 90 SECOND AS noticed_at FROM gaps;

CREATE VIEW expected_recovered AS
SELECT device_id, next AS back_at, epoch(next - ts) AS silent_seconds FROM gaps WHERE next IS NOT NULL;
