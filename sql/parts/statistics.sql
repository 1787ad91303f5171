-- Impressions, clicks and the smoothed CTR of each item, or each user, over the window that ends today.
-- The row with no id is for those that were never shown.
WITH in_window AS (
    SELECT * FROM counts WHERE page_day > $day - $days
),

-- Over items, so that pages with no user count too.
overall AS (
    SELECT sum(clicks) / sum(impressions) AS ctr FROM in_window WHERE entity = 'item'
),

summed AS (
    SELECT id, sum(impressions) AS impressions, sum(clicks) AS clicks FROM in_window WHERE entity = $entity GROUP BY id
    UNION ALL
    SELECT NULL, 0, 0
)

SELECT id, impressions, clicks, (clicks + $smoothing * overall.ctr) / (impressions + $smoothing) AS ctr
FROM summed
CROSS JOIN overall
