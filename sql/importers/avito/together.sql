-- How many pages each pair of ads has shared, today's included.
WITH ads AS (
    SELECT DISTINCT request_id, item_id FROM today
),

pairs AS (
    SELECT ad.item_id, other.item_id AS other, 1 AS pages
    FROM ads AS ad
    INNER JOIN ads AS other ON ad.request_id = other.request_id AND ad.item_id <> other.item_id
)

SELECT item_id, other, sum(pages)::BIGINT AS pages FROM (FROM together UNION ALL FROM pairs) GROUP BY item_id, other
