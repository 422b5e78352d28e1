-- The bids whose channel has an id, by its name or in the URL.
WITH identified AS (
  SELECT auction, bidder, price, channel,
         CASE LOWER(channel) WHEN 'web' THEN '0' WHEN 'phone' THEN '1' WHEN 'tablet' THEN '2' WHEN 'kiosk' THEN '3'
           ELSE REGEXP_EXTRACT(url, '[?&]channel_id=([^&]+)', 1) END AS channel_id
  FROM bid
)
SELECT * FROM identified WHERE channel_id <> ''
