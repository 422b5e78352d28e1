-- Every bid, with a label from a file.
SELECT b.auction, b.bidder, b.price, b.ts, s.label FROM bid b JOIN side_input s ON s.id = MOD(b.auction, 10000)
