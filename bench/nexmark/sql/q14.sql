-- Large bids in euros, with the time of day and a count of one letter.
WITH converted AS (SELECT auction, bidder, price * CAST(0.908 AS DECIMAL(4, 3)) AS euros, ts, extra FROM bid)
SELECT auction, bidder, euros,
       CASE WHEN HOUR(ts) BETWEEN 8 AND 18 THEN 'day' WHEN HOUR(ts) IN (7, 19) THEN 'twilight' ELSE 'night' END AS light,
       ts, extra, CHAR_LENGTH(extra) - CHAR_LENGTH(REPLACE(extra, 'c', '')) AS letters_c
FROM converted WHERE euros > 1000000 AND euros < 50000000
