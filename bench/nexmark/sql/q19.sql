-- The ten highest bids in each auction.
WITH ranked AS (SELECT *, ROW_NUMBER() OVER (PARTITION BY auction ORDER BY price DESC, ts) AS place FROM bid)
SELECT auction, place, bidder, price, channel, url, ts, extra FROM ranked WHERE place <= 10
