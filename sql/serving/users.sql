-- The user's side of each sampled lookup, as training would see it: the release's row, after any clicks since.
WITH live AS (
    SELECT
        number,
        list_sort(
            list({ 'time': behaviour.event_time, 'item_id': item_id, 'request': coalesce(request_id, ''), 'context': context }),
            'DESC'
        )[1:$history] AS clicks
    FROM lookups
    INNER JOIN behaviour ON lookups.user_id = behaviour.user_id AND lookups.event_time > behaviour.event_time
    WHERE freshness = 'realtime'
    GROUP BY number
)

SELECT
    coalesce(list_concat([click.item_id FOR click IN clicks], history), [])[1:$history] AS history,
    coalesce(list_concat([epoch_ms(click.time) FOR click IN clicks], history_times), [])[1:$history] AS history_times,
    coalesce(list_concat([click.context FOR click IN clicks], context), [])[1:$history] AS context,
    user_impressions,
    user_clicks,
    user_ctr,
    user_categories,
    user_numbers
FROM lookups
LEFT JOIN live USING (number)
LEFT JOIN user_features USING (user_id)
ORDER BY number
