-- Every bid, in euros.
SELECT auction, bidder, price * CAST(0.908 AS DECIMAL(4, 3)) AS euros, ts, extra FROM bid
