-- Yesterday is included because today's training covers its holdout.
SELECT request_id, user_id, item_id, event_time AS event_timestamp, position, query, clicked IS NOT NULL AS label
FROM since('page_views', getvariable('day') - 1)
LEFT JOIN (SELECT DISTINCT request_id, item_id, true AS clicked FROM since('clicks', getvariable('day') - 1))
    USING (request_id, item_id)
