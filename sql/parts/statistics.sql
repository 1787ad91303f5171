-- Impressions, clicks and the smoothed CTR of each id in their_counts, over the window that ends today.
-- The row with a NULL id is the default for ids that were never shown.
WITH overall AS ({{ parts/overall }}),

summed AS (
    SELECT id, sum(impressions) AS impressions, sum(clicks) AS clicks
    FROM their_counts
    WHERE page_day > $day - $days
    GROUP BY id
    UNION ALL
    SELECT NULL, 0, 0
)

SELECT id, impressions, clicks, (clicks + $smoothing * overall.ctr) / (impressions + $smoothing) AS ctr
FROM summed
CROSS JOIN overall
