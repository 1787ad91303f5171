-- A request keeps one row per candidate, at its best rank.
SELECT request_id, min(event_time) AS event_time, item_id, min(rank) AS rank, min(delivery) AS delivery
FROM repeats
GROUP BY request_id, item_id
