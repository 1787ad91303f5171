WITH latest AS (
    SELECT user_id, list_sort(list({ 'age': age, 'id': item_id, 'time': event_time, 'context': context })) AS recent
    FROM (
        SELECT *, row_number() OVER (PARTITION BY user_id ORDER BY event_time DESC, item_id DESC) AS age
        FROM since('behaviour', getvariable('first_day'))
        QUALIFY age <= 20
    )
    GROUP BY user_id
)

SELECT
    (getvariable('day') + 1)::TIMESTAMPTZ AS valid_from,
    user_id,
    coalesce([click.id FOR click IN recent], []) AS history,
    coalesce([epoch_ms(click.time) FOR click IN recent], []) AS history_times,
    coalesce([click.context FOR click IN recent], []) AS context,
    coalesce(impressions, 0) AS user_impressions,
    coalesce(clicks, 0) AS user_clicks,
    coalesce(ctr, 0) AS user_ctr,
    plan
FROM 'logs/users/users.csv'
LEFT JOIN latest USING (user_id)
LEFT JOIN statistics('counts', 'user') ON user_id = id
