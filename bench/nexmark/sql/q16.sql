-- Each day's bids, bidders and auctions for each channel, in all and in three bands of price.
WITH banded AS (
  SELECT channel, DATE_FORMAT(ts, 'yyyy-MM-dd') AS dt, DATE_FORMAT(ts, 'HH:mm') AS hm, auction, bidder,
         price < 10000 AS is_low, price >= 10000 AND price < 1000000 AS is_middle, price >= 1000000 AS is_high
  FROM bid
)
SELECT channel, dt, MAX(hm) AS last_minute,
       COUNT(*) AS bids,
       COUNT(*) FILTER (WHERE is_low) AS low_bids,
       COUNT(*) FILTER (WHERE is_middle) AS middle_bids,
       COUNT(*) FILTER (WHERE is_high) AS high_bids,
       COUNT(DISTINCT bidder) AS bidders,
       COUNT(DISTINCT bidder) FILTER (WHERE is_low) AS low_bidders,
       COUNT(DISTINCT bidder) FILTER (WHERE is_middle) AS middle_bidders,
       COUNT(DISTINCT bidder) FILTER (WHERE is_high) AS high_bidders,
       COUNT(DISTINCT auction) AS auctions,
       COUNT(DISTINCT auction) FILTER (WHERE is_low) AS low_auctions,
       COUNT(DISTINCT auction) FILTER (WHERE is_middle) AS middle_auctions,
       COUNT(DISTINCT auction) FILTER (WHERE is_high) AS high_auctions
FROM banded GROUP BY channel, dt
