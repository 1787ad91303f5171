-- Users with too many clicks today to be people. Their day stays in the lake, and every later table leaves it out.
SELECT user_id, count(*) AS clicks
FROM clicks
WHERE user_id IS NOT NULL
GROUP BY user_id
HAVING count(*) > $max_user_clicks
