SELECT p.id, p.name, time_bucket(INTERVAL 10 SECOND, p.ts) AS window_start
FROM person p SEMI JOIN auction a
  ON a.seller = p.id AND time_bucket(INTERVAL 10 SECOND, a.ts) = time_bucket(INTERVAL 10 SECOND, p.ts)
