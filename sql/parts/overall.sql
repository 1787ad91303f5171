-- The CTR of the whole window. It is over items, so that pages with no user count too.
SELECT sum(clicks) / sum(impressions) AS ctr FROM counts WHERE entity = 'item' AND page_day > $day - $days
