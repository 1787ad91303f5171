-- Repeats of the same user, item, time and request count once.
SELECT request_id, user_id, event_time, item_id, max(value) AS value, min(delivery) AS delivery
FROM repeats
GROUP BY request_id, user_id, event_time, item_id
