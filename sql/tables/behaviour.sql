-- Today's clicks, each with its page, its query and the items shown around it.
/*
stage = "behaviour"
reads = { clicks = "D", bots = "D", pages = "D-1..D" }
gives = """
    request_id VARCHAR, user_id VARCHAR, event_time TIMESTAMPTZ, query VARCHAR, item_id VARCHAR,
    page_id VARCHAR, page_day DATE, attributed BOOLEAN, context VARCHAR[]"""
parameters = { page_context = "features.page_context", attribution_minutes = "features.attribution_minutes" }
row_group_rows = 32_768
*/
WITH human AS (
    SELECT user_id, item_id, event_time, request_id, query, find_page_by_time
    FROM clicks
    ANTI JOIN bots USING (user_id)
),

recent_pages AS (
    SELECT
        day AS known_on,
        request_id AS page_id,
        page_day,
        user_id AS page_user,
        event_time AS page_time,
        query AS page_query,
        item_ids,
        positions
    FROM pages
    WHERE page_day >= $day - 1
),

matched AS (
    SELECT *
    FROM (SELECT * FROM human WHERE NOT find_page_by_time)
    LEFT JOIN recent_pages ON request_id = page_id
    UNION ALL
    SELECT *
    FROM (SELECT * FROM human WHERE find_page_by_time)
    LEFT JOIN recent_pages
        ON
            user_id = page_user
            AND page_time BETWEEN event_time - to_minutes($attribution_minutes) AND event_time
            AND list_contains(item_ids, item_id)
),

placed AS (
    SELECT *, list_position(item_ids, item_id) AS slot
    FROM matched
    QUALIFY row_number() OVER (
        PARTITION BY user_id, item_id, event_time, request_id
        ORDER BY abs(epoch_us(event_time) - epoch_us(page_time)), known_on DESC, page_id DESC
    ) = 1
),

-- Slots are in page order, so between equal distances the smaller position comes first.
surrounded AS (
    SELECT
        *,
        list_sort([
            { 'distance': abs(positions[other]::BIGINT - positions[slot]), 'slot': other }
            FOR other IN generate_series(1, len(item_ids)) IF other <> slot
        ])[1:$page_context] AS nearest
    FROM placed
)

SELECT
    request_id,
    user_id,
    event_time,
    coalesce(query, page_query) AS query,
    item_id,
    page_id,
    page_day,
    slot IS NOT NULL
    AND abs(epoch_us(event_time) - epoch_us(page_time)) <= $attribution_minutes::BIGINT * 60000000 AS attributed,
    coalesce([item_ids[other] FOR other IN list_sort([near.slot FOR near IN nearest])], []) AS context
FROM surrounded
ORDER BY user_id
