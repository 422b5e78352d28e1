CREATE TABLE person (
  id BIGINT, name STRING, email STRING, credit_card STRING, city STRING, state STRING, ts TIMESTAMP(3), extra STRING,
  WATERMARK FOR ts AS ts - INTERVAL '4' SECOND
);

CREATE TABLE auction (
  id BIGINT, item_name STRING, description STRING, initial_bid BIGINT, reserve BIGINT,
  ts TIMESTAMP(3), expires TIMESTAMP(3), seller BIGINT, category BIGINT, extra STRING,
  WATERMARK FOR ts AS ts - INTERVAL '4' SECOND
);

CREATE TABLE bid (
  auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING, ts TIMESTAMP(3), extra STRING,
  WATERMARK FOR ts AS ts - INTERVAL '4' SECOND
);

-- The topic of bids again, by the time at which Kafka logged each.
CREATE TABLE logged_bid (
  bidder BIGINT, logged_at TIMESTAMP_LTZ(3) METADATA FROM 'timestamp',
  WATERMARK FOR logged_at AS logged_at - INTERVAL '1' SECOND
);

CREATE TABLE side_input (id BIGINT, label STRING);
