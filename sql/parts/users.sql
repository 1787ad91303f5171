-- The latest clicks with their context, the statistics and the attributes of the users in the their_* inputs.
WITH statistics AS ({{ parts/statistics }}),

latest AS (
    SELECT
        user_id,
        item_id,
        event_time,
        context,
        row_number() OVER (
            PARTITION BY user_id ORDER BY event_time DESC, item_id DESC, request_id DESC NULLS LAST
        ) AS age
    FROM their_clicks
    QUALIFY age <= $history
),

histories AS (
    SELECT
        user_id,
        list_sort(list({ 'age': age, 'item_id': item_id, 'time': epoch_ms(event_time), 'context': context })) AS recent
    FROM latest
    GROUP BY user_id
)

SELECT
    $day + 1 AS serves_day,
    $day_end AS valid_from,
    user_id,
    coalesce([click.item_id FOR click IN recent], []) AS history,
    coalesce([click.time FOR click IN recent], []) AS history_times,
    coalesce([click.context FOR click IN recent], []) AS context,
    coalesce(impressions, 0) AS user_impressions,
    coalesce(clicks, 0) AS user_clicks,
    coalesce(ctr, (SELECT ctr FROM statistics WHERE id IS NULL)) AS user_ctr,
    coalesce(categories, MAP {}) AS user_categories,
    coalesce(numbers, MAP {}) AS user_numbers
FROM (SELECT id AS user_id, impressions, clicks, ctr FROM statistics WHERE id IS NOT NULL)
FULL JOIN histories USING (user_id)
FULL JOIN their_attributes USING (user_id)
