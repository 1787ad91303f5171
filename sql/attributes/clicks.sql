-- A sample of the items or users in a snapshot, with their attributes and each day's impressions and clicks.
WITH sampled AS (
    SELECT id
    FROM (SELECT DISTINCT id FROM counts WHERE entity = $entity)
    SEMI JOIN described USING (id)
    ORDER BY hash(id)
    LIMIT $limit
),

daily AS (
    SELECT
        id,
        list_position($days, page_day) AS day_number,
        sum(impressions)::DOUBLE AS impressions,
        sum(clicks)::DOUBLE AS clicks
    FROM counts
    SEMI JOIN sampled USING (id)
    WHERE entity = $entity AND day_number IS NOT NULL
    GROUP BY id, day_number
),

listed AS (
    SELECT id, list(day_number) AS days, list(impressions) AS impressions, list(clicks) AS clicks
    FROM daily
    GROUP BY id
)

SELECT categories, numbers, days, impressions, clicks
FROM listed
INNER JOIN described USING (id)
ORDER BY hash(id)
