-- One row for each request that showed something today, with its items in page order.
-- A page that began before midnight is repeated here in full, with yesterday as its page_day.
/*
stage = "behaviour"
reads = { page_views = "D-1..D", bots = "D-1..D" }
gives = """
    request_id VARCHAR, user_id VARCHAR, event_time TIMESTAMPTZ, query VARCHAR, page_day DATE,
    item_ids VARCHAR[], positions INTEGER[], context_only VARCHAR[]"""
slicing = { table = "page_views", key = "request_id", row_bytes = 150 }
*/
WITH today AS (
    SELECT * FROM page_views WHERE day = $day AND in_slice(request_id)
),

began_today AS (
    SELECT request_id, min(event_time) AS event_time FROM today GROUP BY request_id
),

-- The time limit distinguishes a page that ran past midnight from a request id that is reused each day.
continued AS (
    SELECT request_id
    FROM page_views AS earlier
    INNER JOIN began_today USING (request_id)
    WHERE earlier.day < $day
    GROUP BY request_id
    HAVING min(began_today.event_time) < min(earlier.event_time) + INTERVAL 12 HOUR
),

-- Ingest has already left one row for each request and item within a day.
shown AS (
    SELECT
        request_id,
        item_id,
        day,
        position,
        context_only,
        { 'time': event_time, 'user_id': user_id, 'query': query } AS origin
    FROM today
    ANTI JOIN continued USING (request_id)
    UNION ALL
    SELECT
        request_id,
        item_id,
        min(day),
        min(position),
        min(coalesce(context_only, false)),
        min({ 'time': event_time, 'user_id': user_id, 'query': query })
    FROM page_views
    SEMI JOIN continued USING (request_id)
    GROUP BY request_id, item_id
),

grouped AS (
    SELECT
        request_id,
        min(day) AS page_day,
        min(origin) AS origin,
        list_sort(list({ 'position': position, 'item_id': item_id, 'context_only': context_only })) AS slots
    FROM shown
    GROUP BY request_id
)

SELECT
    request_id,
    page_day,
    origin.user_id,
    origin.time AS event_time,
    origin.query,
    list_transform(slots, lambda slot: slot.item_id) AS item_ids,
    list_transform(slots, lambda slot: slot.position) AS positions,
    list_transform(list_filter(slots, lambda slot: slot.context_only), lambda slot: slot.item_id) AS context_only
FROM grouped
ANTI JOIN bots ON origin.user_id = bots.user_id AND page_day = bots.day
