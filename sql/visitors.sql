-- The rows of user_features that tomorrow's samples read: those of the users who have a page then.
WITH visiting AS (
    SELECT DISTINCT user_id FROM pages WHERE in_slice(user_id)
),

their_clicks AS (
    SELECT * FROM behaviour SEMI JOIN visiting USING (user_id) WHERE in_slice(user_id)
),

their_counts AS (
    SELECT * FROM counts SEMI JOIN visiting ON id = user_id WHERE entity = 'user' AND in_slice(id)
),

their_attributes AS (
    SELECT * FROM users SEMI JOIN visiting USING (user_id)
)

SELECT * FROM ({{ parts/users }})
