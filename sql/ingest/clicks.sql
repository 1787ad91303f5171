-- Repeats of the same user, item, time and request count once.
SELECT
    request_id,
    user_id,
    event_time,
    min(query) AS query,
    item_id,
    bool_or(find_page_by_time) AS find_page_by_time,
    max(revenue) AS revenue,
    max(order_value) AS order_value,
    min(delivery) AS delivery
FROM repeats
GROUP BY request_id, user_id, event_time, item_id
