-- Each row of SearchInfo. Sampling is by user, so that histories stay complete.
SELECT
    SearchID AS request_id,
    UserID AS user_id,
    SearchDate AS event_time,
    local_day(usual_time(SearchDate)) AS day,
    SearchQuery AS query,
    'search' AS kind,
    CASE
        WHEN request_id IS NULL OR day IS NULL THEN 'left out: no SearchID or no readable SearchDate'
        WHEN row_number() OVER (PARTITION BY request_id ORDER BY rowid) > 1 THEN 'left out: a repeat'
        WHEN md5_number_lower(coalesce(user_id, request_id)) % 1000000 >= $users * 1000000 THEN 'left out: by --users'
        ELSE 'the time, user and query of its ads'
    END AS outcome
FROM SearchInfo
