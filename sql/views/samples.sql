-- Samples as `coclick sql` shows them: a row per shown item.
SELECT
    day,
    request_id,
    user_id,
    event_time,
    unnest(item_ids) AS item_id,
    unnest(positions) AS position,
    unnest(labels)::INTEGER AS label,
    history,
    context,
    candidates
FROM stored_samples
