-- Writes the tutorial's lake, which ends two days before the month does.
INCLUDE 'generated.sql';

CREATE TABLE lake WITH ('connector' = 'filesystem', 'path' = 'lake', 'format' = 'csv') AS
SELECT * FROM march WHERE ts < TIMESTAMP '2025-03-30 00:00:00';
