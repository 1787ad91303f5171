-- One row that compares the features about to be released with the live ones, for Great Expectations to validate.
WITH offered AS (
    SELECT
        item_id,
        len(neighbors) > 0 AS linked,
        cardinality(item_categories) + cardinality(item_numbers) > 0 AS described
    FROM item_features
),

live AS (
    SELECT item_id, linked, cardinality(item_categories) + cardinality(item_numbers) > 0 AS described
    FROM live_items
),

coverage AS (
    SELECT
        count(*) AS clicks,
        count(*) FILTER (offered.linked) AS clicks_with_neighbors,
        count(*) FILTER (live.linked) AS live_clicks_with_neighbors,
        count(*) FILTER (offered.described) AS clicks_with_attributes,
        count(*) FILTER (live.described) AS live_clicks_with_attributes
    FROM behaviour
    LEFT JOIN offered USING (item_id)
    LEFT JOIN live USING (item_id)
),

churn AS (
    SELECT
        count(*) AS live_items_with_neighbors,
        count(*) FILTER (offered.linked IS NOT TRUE) AS items_that_lost_neighbors
    FROM live
    LEFT JOIN offered USING (item_id)
    WHERE live.linked
)

SELECT
    (SELECT count(*) FROM offered) AS items,
    coverage.*,
    churn.*
FROM coverage
CROSS JOIN churn
