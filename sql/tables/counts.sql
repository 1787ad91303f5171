-- The impressions, and the clicked impressions, that became known today, for each item and each user.
-- page_day is kept so that a click leaves the window together with its impression.
/*
stage = "features"
reads = { pages = "D-1..D", behaviour = "D-1..D" }
gives = "page_day DATE, entity VARCHAR, id VARCHAR, impressions BIGINT, clicks BIGINT"
row_group_rows = 32_768
*/
{{ parts/impressions }}

SELECT
    page_day,
    CASE WHEN grouping(item_id) = 0 THEN 'item' ELSE 'user' END AS entity,
    coalesce(item_id, user_id) AS id,
    count(*) FILTER (shown_on = $day) AS impressions,
    count(*) FILTER (clicked_on = $day) AS clicks
FROM impressions
LEFT JOIN first_clicks USING (request_id, page_day, item_id)
WHERE shown_on = $day OR clicked_on = $day
GROUP BY GROUPING SETS ((page_day, item_id), (page_day, user_id))
HAVING id IS NOT NULL
ORDER BY entity, id
