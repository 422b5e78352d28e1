-- Sends each line of standard input to the tutorial's topic, as it is.
CREATE TABLE typed (line STRING) WITH ('connector' = 'stdin', 'format' = 'raw');

CREATE TABLE payments WITH (
  'connector' = 'kafka', 'topic' = 'payments', 'properties.bootstrap.servers' = '${KAFKA}', 'format' = 'raw'
) AS SELECT line FROM typed;
