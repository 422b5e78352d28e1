-- Each bidder's last bid in each auction.
WITH ranked AS (SELECT *, ROW_NUMBER() OVER (PARTITION BY bidder, auction ORDER BY ts DESC) AS place FROM bid)
SELECT auction, bidder, price, channel, url, ts, extra FROM ranked WHERE place = 1
