-- The functions that are expressions over others. Each hides the earlier one with its name and number of arguments,
-- which its own body can still call. Names that start with `_` are for this file alone.

-- Conditions and numbers.
CREATE FUNCTION if(test BOOLEAN, a ANY, b ANY) RETURN CASE WHEN test THEN a ELSE b END;
CREATE FUNCTION ifnull(a ANY, b ANY) RETURN COALESCE(a, b);
CREATE FUNCTION mod(a ANY, b ANY) RETURN a % b;
CREATE FUNCTION log(x DOUBLE) RETURN LN(x);
CREATE FUNCTION log(b DOUBLE, x DOUBLE) RETURN LN(x) / LN(b);
CREATE FUNCTION power(x DOUBLE, y DOUBLE) RETURN POWER(x, y);
CREATE FUNCTION pow(x DOUBLE, y DOUBLE) RETURN POWER(x, y);
CREATE FUNCTION e() RETURN 2.718281828459045;
CREATE FUNCTION sign(x ANY) RETURN CAST_TO_TYPE(SIGNUM(CAST(x AS DOUBLE)), x);

-- Time.
CREATE FUNCTION year(t ANY) RETURN EXTRACT(YEAR FROM t);
CREATE FUNCTION quarter(t ANY) RETURN EXTRACT(QUARTER FROM t);
CREATE FUNCTION month(t ANY) RETURN EXTRACT(MONTH FROM t);
CREATE FUNCTION week(t ANY) RETURN EXTRACT(WEEK FROM t);
CREATE FUNCTION dayofyear(t ANY) RETURN EXTRACT(DOY FROM t);
CREATE FUNCTION dayofmonth(t ANY) RETURN EXTRACT(DAY FROM t);
CREATE FUNCTION dayofweek(t ANY) RETURN EXTRACT(DOW FROM t);
CREATE FUNCTION hour(t ANY) RETURN EXTRACT(HOUR FROM t);
CREATE FUNCTION minute(t ANY) RETURN EXTRACT(MINUTE FROM t);
CREATE FUNCTION second(t ANY) RETURN EXTRACT(SECOND FROM t);
CREATE FUNCTION floor(t ANY, unit STRING) RETURN CAST_TO_TYPE(_floor(t, unit), t);
CREATE FUNCTION ceil(t ANY, unit STRING) RETURN CAST_TO_TYPE(_ceil(t, unit), t);
CREATE FUNCTION date_trunc(unit STRING, t ANY) RETURN
  CASE WHEN LOWER(unit) = 'week' THEN CAST_TO_TYPE(TIMESTAMPADD(DAY, 1 - EXTRACT(ISODOW FROM t), CAST(t AS DATE)), t)
       ELSE FLOOR(t, unit) END;
CREATE FUNCTION timestampdiff(unit STRING, a TIMESTAMP, b TIMESTAMP) RETURN _timestampdiff(a, b, unit);
CREATE FUNCTION to_timestamp(s STRING) RETURN TRY_CAST(s AS TIMESTAMP(3));
CREATE FUNCTION to_date(s STRING) RETURN CAST(TO_TIMESTAMP(s) AS DATE);
CREATE FUNCTION to_date(s STRING, pattern STRING) RETURN CAST(TO_TIMESTAMP(s, pattern) AS DATE);
CREATE FUNCTION unix_timestamp(t ANY) RETURN EXTRACT(EPOCH FROM TRY_CAST(t AS TIMESTAMP));
CREATE FUNCTION unix_timestamp(s STRING, pattern STRING) RETURN EXTRACT(EPOCH FROM TO_TIMESTAMP(s, pattern));
CREATE FUNCTION from_unixtime(n BIGINT, pattern STRING) RETURN DATE_FORMAT(TO_TIMESTAMP_LTZ(n, 0), pattern);
CREATE FUNCTION from_unixtime(n BIGINT) RETURN FROM_UNIXTIME(n, 'yyyy-MM-dd HH:mm:ss');
CREATE FUNCTION convert_tz(s STRING, a STRING, b STRING) RETURN _convert_tz(s, a, b, 'yyyy-MM-dd HH:mm:ss');

-- Text.
CREATE FUNCTION substring(s STRING, pos BIGINT, n BIGINT) RETURN
  CASE WHEN pos >= 0 THEN SUBSTR(s, CASE WHEN pos = 0 THEN 1 ELSE pos END, n)
       WHEN pos < 0 THEN SUBSTR(RIGHT(s, CASE WHEN -pos > CHAR_LENGTH(s) THEN 0 ELSE -pos END), 1, n) END;
CREATE FUNCTION substring(s STRING, pos BIGINT) RETURN SUBSTRING(s, pos, 2147483647);
CREATE FUNCTION substr(s STRING, pos BIGINT, n BIGINT) RETURN SUBSTRING(s, pos, n);
CREATE FUNCTION substr(s STRING, pos BIGINT) RETURN SUBSTRING(s, pos);
CREATE FUNCTION left(s STRING, n BIGINT) RETURN LEFT(s, GREATEST(n, 0));
CREATE FUNCTION right(s STRING, n BIGINT) RETURN RIGHT(s, GREATEST(n, 0));
CREATE FUNCTION locate(part STRING, s STRING) RETURN STRPOS(s, part);
CREATE FUNCTION locate(part STRING, s STRING, pos BIGINT) RETURN
  CASE LOCATE(part, SUBSTRING(s, GREATEST(pos, 1))) WHEN 0 THEN 0
  ELSE LOCATE(part, SUBSTRING(s, GREATEST(pos, 1))) + GREATEST(pos, 1) - 1 END;
CREATE FUNCTION startswith(s STRING, part STRING) RETURN STARTS_WITH(s, part);
CREATE FUNCTION endswith(s STRING, part STRING) RETURN ENDS_WITH(s, part);
CREATE FUNCTION repeat(s STRING, n BIGINT) RETURN REPEAT(s, _limit(n));
CREATE FUNCTION lpad(s STRING, n BIGINT, pad STRING) RETURN LPAD(s, _limit(n), pad);
CREATE FUNCTION rpad(s STRING, n BIGINT, pad STRING) RETURN RPAD(s, _limit(n), pad);
CREATE FUNCTION lpad(s STRING, n BIGINT) RETURN LPAD(s, n, ' ');
CREATE FUNCTION rpad(s STRING, n BIGINT) RETURN RPAD(s, n, ' ');
CREATE FUNCTION hex(n BIGINT) RETURN UPPER(TO_HEX(n));
CREATE FUNCTION str_to_map(s STRING) RETURN STR_TO_MAP(s, ',', '=');
CREATE FUNCTION url_decode(s STRING) RETURN _url_decode(REPLACE(s, '+', ' '));
CREATE FUNCTION parse_url(url STRING, part STRING, name STRING) RETURN
  CASE WHEN part = 'QUERY' THEN _query_value(PARSE_URL(url, part), name) END;

-- Regular expressions.
CREATE FUNCTION regexp_replace(s STRING, pattern STRING, new STRING) RETURN _regexp_replace(s, new, pattern);
CREATE FUNCTION regexp(s STRING, pattern STRING) RETURN REGEXP_LIKE(s, pattern);
CREATE FUNCTION regexp_extract(s STRING, pattern STRING, n BIGINT) RETURN _regexp_extract(s, n, pattern);
CREATE FUNCTION regexp_extract(s STRING, pattern STRING) RETURN REGEXP_EXTRACT(s, pattern, 0);
CREATE FUNCTION regexp_substr(s STRING, pattern STRING) RETURN REGEXP_EXTRACT(s, pattern, 0);
CREATE FUNCTION regexp_extract_all(s STRING, pattern STRING, n BIGINT) RETURN _regexp_extract_all(s, n, pattern);
CREATE FUNCTION regexp_extract_all(s STRING, pattern STRING) RETURN REGEXP_EXTRACT_ALL(s, pattern, 1);
CREATE FUNCTION is_digit(s ANY) RETURN REGEXP(CAST(s AS STRING), '^\d+$') IS TRUE;
CREATE FUNCTION is_alpha(s ANY) RETURN REGEXP(CAST(s AS STRING), '^\p{L}+$') IS TRUE;
CREATE FUNCTION is_decimal(s ANY) RETURN
  REGEXP(CAST(s AS STRING), '^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$') IS TRUE;

-- JSON. `DEFAULT … ON EMPTY` and `DEFAULT … ON ERROR` arrive as arguments.
CREATE FUNCTION json_value(j STRING, path STRING, on_empty ANY, on_error ANY) RETURN
  CASE _json_value(j, path) WHEN 1 THEN CAST(on_empty AS STRING) WHEN 2 THEN CAST(on_error AS STRING)
  ELSE JSON_VALUE(j, path) END;

-- Arrays.
CREATE FUNCTION array_remove(items ANY, item ANY) RETURN ARRAY_REMOVE_ALL(items, item);
CREATE FUNCTION array_prepend(items ANY, item ANY) RETURN ARRAY_PREPEND(item, items);
CREATE FUNCTION array_position(items ANY, item ANY) RETURN
  CASE WHEN items IS NOT NULL AND item IS NOT NULL THEN COALESCE(CAST(ARRAY_POSITION(items, item) AS BIGINT), 0) END;
CREATE FUNCTION array_slice(items ANY, pos BIGINT) RETURN ARRAY_SLICE(items, pos, -1);
CREATE FUNCTION array_repeat(item ANY, n BIGINT) RETURN ARRAY_REPEAT(item, _limit(n));
CREATE FUNCTION generate_series(a BIGINT, b BIGINT, step BIGINT) RETURN
  CASE WHEN _limit((b - a) / step) IS NOT NULL THEN GENERATE_SERIES(a, b, step) END;
CREATE FUNCTION generate_series(a BIGINT, b BIGINT) RETURN GENERATE_SERIES(a, b, 1);
CREATE FUNCTION generate_series(b BIGINT) RETURN GENERATE_SERIES(0, b, 1);

-- Places. The radius is the Earth's mean, in metres.
CREATE FUNCTION geohash(lat DOUBLE, lon DOUBLE) RETURN GEOHASH(lat, lon, 12);
CREATE FUNCTION _haversine(degrees DOUBLE) RETURN POWER(SIN(RADIANS(degrees) / 2), 2);
-- The factor keeps a rounding error at the antipode within ASIN's domain.
CREATE FUNCTION _arc(h DOUBLE) RETURN 2 * ASIN(SQRT(ABS(h) * (1 - 1e-15)));
CREATE FUNCTION haversine_distance(lat1 DOUBLE, lon1 DOUBLE, lat2 DOUBLE, lon2 DOUBLE) RETURN
  6371008.8 * _arc(_haversine(lat2 - lat1) + COS(RADIANS(lat1)) * COS(RADIANS(lat2)) * _haversine(lon2 - lon1));
