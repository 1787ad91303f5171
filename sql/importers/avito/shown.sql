-- Each row of trainSearchStream. Only context ads have an IsClick, and a click takes its page's time.
SELECT
    SearchID AS request_id,
    user_id,
    event_time,
    day,
    query,
    AdID AS item_id,
    Position AS position,
    IsClick IS NULL AS context_only,
    yes_or_no(IsClick) AS clicked,
    CASE WHEN context_only THEN 'other ad' WHEN clicked THEN 'clicked context ad' ELSE 'context ad' END AS kind,
    CASE
        WHEN clicked IS NULL THEN 'left out: IsClick is neither 0 nor 1'
        WHEN day IS NULL THEN 'left out: its search is missing or left out'
        WHEN context_only THEN 'page_views, as context only'
        WHEN clicked THEN 'page_views and clicks'
        ELSE 'page_views'
    END AS outcome
FROM trainSearchStream
LEFT JOIN (SELECT * EXCLUDE (kind, outcome) FROM searches WHERE outcome NOT LIKE 'left out%') AS kept
    ON CASE WHEN yes_or_no(IsClick) IS NOT NULL THEN SearchID END = kept.request_id
