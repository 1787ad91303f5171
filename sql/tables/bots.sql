-- Users with too many clicks today to be people. Their day stays in the lake, and every later table leaves it out.
/*
stage = "behaviour"
reads = { clicks = "D" }
gives = "user_id VARCHAR, clicks BIGINT"
parameters = { max_user_clicks = "logs.max_user_clicks" }
*/
SELECT user_id, count(*) AS clicks
FROM clicks
WHERE user_id IS NOT NULL
GROUP BY user_id
HAVING count(*) > $max_user_clicks
