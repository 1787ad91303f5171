-- What tomorrow's requests see of each user. It is published, and not stored.
WITH their_clicks AS (
    SELECT * FROM behaviour WHERE user_id IS NOT NULL AND in_slice(user_id)
),

their_counts AS (
    SELECT * FROM counts WHERE entity = 'user' AND in_slice(id)
),

their_attributes AS (
    SELECT * FROM users WHERE in_slice(user_id)
)

-- In the order of its keys, SQLite takes a large table many times faster.
SELECT * FROM ({{ parts/users }})
ORDER BY user_id
