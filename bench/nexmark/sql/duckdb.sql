-- Flink's functions, so that DuckDB can run most queries as they are written.
CREATE MACRO date_format(t, pattern) AS
  strftime(t, CASE pattern WHEN 'yyyy-MM-dd' THEN '%Y-%m-%d' WHEN 'HH:mm' THEN '%H:%M' END);
CREATE MACRO split_index(s, separator, i) AS string_split(s, separator)[i + 1];
CREATE VIEW logged_bid AS SELECT bidder, logged_at FROM bid;
