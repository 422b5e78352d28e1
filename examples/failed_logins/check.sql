SELECT list(account ORDER BY account) = ['across_noon', 'hammered', 'hammered', 'just_fast_enough']
  AS "each attack above the limit raises one alert, and nothing else does"
FROM alerts;

CREATE VIEW failed AS SELECT lower(account) AS account, ip, ts FROM logins WHERE NOT succeeded;

CREATE TABLE above AS
SELECT f.account, f.ts, count(*) AS failures_5m, string_agg(DISTINCT ip, ',' ORDER BY ip) AS ips
FROM (SELECT DISTINCT account, ts FROM failed) f
JOIN failed g ON g.account = f.account AND epoch(f.ts - g.ts) BETWEEN 0 AND 300
GROUP BY ALL HAVING count(*) > 5;

CREATE VIEW expected_alerts AS
FROM above a ANTI JOIN above b ON a.account = b.account AND epoch(a.ts - b.ts) BETWEEN 1 AND 300;
