SELECT
    CASE WHEN grouping(item_id) = 0 THEN 'item' ELSE 'user' END AS entity,
    coalesce(item_id, user_id) AS id,
    count(*) AS impressions,
    count(clicked) AS clicks
FROM today('page_views')
LEFT JOIN (SELECT DISTINCT request_id, item_id, true AS clicked FROM today('clicks')) USING (request_id, item_id)
GROUP BY GROUPING SETS (item_id, user_id)
