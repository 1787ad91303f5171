-- One row for each of today's pages: its labels, and its user as a server would have seen them.
-- Tomorrow's tables give only the clicks and rows that crossed midnight.
/*
stage = "samples"
reads = { pages = "D..D+1", behaviour = "D..D+1", candidates = "D-1..D+1", visitors = "D-1" }
gives = """
    request_id VARCHAR, user_id VARCHAR, event_time TIMESTAMPTZ, query VARCHAR,
    item_ids VARCHAR[], positions INTEGER[], labels BOOLEAN[],
    history VARCHAR[], history_times BIGINT[], context VARCHAR[][], candidates VARCHAR[],
    user_impressions BIGINT, user_clicks BIGINT, user_ctr DOUBLE,
    user_categories MAP(VARCHAR, VARCHAR), user_numbers MAP(VARCHAR, DOUBLE)"""
parameters = { history = "features.history", candidates = "features.candidates", freshness = "features.freshness" }
freezes = true
slicing = { table = "pages", key = "event_time", row_bytes = 10_000 }
row_group_rows = 8192
numbered = ["item_ids", "history", "context", "candidates"]
*/
WITH whole_pages AS (
    SELECT *, [NOT list_contains(context_only, item_id) FOR item_id IN item_ids] AS is_sample
    FROM pages
    WHERE page_day = $day AND in_slice(event_time)
    QUALIFY row_number() OVER (PARTITION BY request_id ORDER BY day DESC) = 1
),

todays_pages AS (
    SELECT * REPLACE (list_where(item_ids, is_sample) AS item_ids, list_where(positions, is_sample) AS positions)
    FROM whole_pages
    WHERE list_contains(is_sample, true)
),

outcomes AS (
    SELECT page_id AS request_id, min(event_time) AS first_click, list(item_id) FILTER (attributed) AS clicked
    FROM behaviour
    SEMI JOIN todays_pages ON page_id = todays_pages.request_id
    WHERE page_day = $day
    GROUP BY page_id
),

-- The time limit is for request ids that are reused each day.
ranked AS (
    SELECT request_id, item_id, min(rank) AS rank
    FROM candidates
    INNER JOIN todays_pages USING (request_id)
    WHERE abs(epoch_us(candidates.event_time) - epoch_us(todays_pages.event_time)) < epoch_us(INTERVAL 12 HOUR)
    GROUP BY request_id, item_id
),

candidate_lists AS (
    SELECT request_id, list_sort(list({ 'rank': rank, 'item_id': item_id }))[1:$candidates] AS firsts
    FROM ranked
    GROUP BY request_id
),

live_clicks AS (
    SELECT
        user_id,
        item_id,
        event_time,
        context,
        row_number() OVER (PARTITION BY user_id ORDER BY event_time, item_id, request_id NULLS FIRST) AS step
    FROM behaviour
    WHERE $freshness = 'realtime' AND day = $day AND user_id IS NOT NULL
),

-- Cut-offs and clicks on one time line: an as-of join whose cost does not grow with pages times clicks.
time_line AS (
    SELECT user_id, least(event_time, first_click) AS event_time, request_id, 0 AS step
    FROM todays_pages
    LEFT JOIN outcomes USING (request_id)
    SEMI JOIN live_clicks USING (user_id)
    UNION ALL
    SELECT user_id, event_time, NULL, step FROM live_clicks
),

last_seen AS (
    SELECT user_id, request_id, max(step) OVER (PARTITION BY user_id ORDER BY event_time, step) AS last_step
    FROM time_line
    QUALIFY request_id IS NOT NULL
),

live_histories AS (
    SELECT
        request_id,
        list_sort(list({ 'age': -step, 'item_id': item_id, 'time': epoch_ms(event_time), 'context': context })) AS live
    FROM (
        SELECT user_id, request_id, unnest(range(last_step, greatest(0, last_step - $history), -1)) AS step
        FROM last_seen
    )
    INNER JOIN live_clicks USING (user_id, step)
    GROUP BY request_id
)

SELECT
    request_id,
    user_id,
    event_time,
    query,
    item_ids,
    positions,
    [coalesce(list_contains(clicked, item_id), false) FOR item_id IN item_ids] AS labels,
    coalesce(list_concat([click.item_id FOR click IN live], history), [])[1:$history] AS history,
    coalesce(list_concat([click.time FOR click IN live], history_times), [])[1:$history] AS history_times,
    coalesce(list_concat([click.context FOR click IN live], context), [])[1:$history] AS context,
    coalesce([candidate.item_id FOR candidate IN firsts], []) AS candidates,
    user_impressions,
    user_clicks,
    user_ctr,
    user_categories,
    user_numbers
FROM todays_pages
LEFT JOIN outcomes USING (request_id)
LEFT JOIN candidate_lists USING (request_id)
LEFT JOIN live_histories USING (request_id)
LEFT JOIN visitors USING (user_id)
ORDER BY event_time, request_id
