-- For each day: the share of its clicks that the previous day's graph covered, and the share of that graph replaced.
WITH nodes AS (
    SELECT day, item_id, count(*) AS degree FROM neighbors GROUP BY day, item_id
),

sizes AS (
    SELECT day, count(*) AS items, avg(degree) AS mean_degree FROM nodes GROUP BY day
),

coverage AS (
    SELECT behaviour.day, count(nodes.item_id) / count(*) AS coverage
    FROM behaviour
    LEFT JOIN nodes ON behaviour.day = nodes.day + 1 AND behaviour.item_id = nodes.item_id
    GROUP BY behaviour.day
),

churn AS (
    SELECT before.day + 1 AS day, 1 - count(after.item_id) / count(*) AS churn
    FROM neighbors AS before
    LEFT JOIN neighbors AS after
        ON before.day + 1 = after.day AND before.item_id = after.item_id AND before.neighbor_id = after.neighbor_id
    GROUP BY before.day
)

SELECT day, items, mean_degree, CASE WHEN churn IS NOT NULL THEN coverage END AS coverage, churn
FROM sizes
LEFT JOIN coverage USING (day)
LEFT JOIN churn USING (day)
ORDER BY day
