-- What tomorrow's requests see of each user. It is published, and not stored.
/*
reads = { counts = "window", behaviour = "window", users = "snapshot" }
gives = """
    serves_day VARCHAR, valid_from TIMESTAMPTZ, user_id VARCHAR,
    history VARCHAR[], history_times BIGINT[], context VARCHAR[][],
    user_impressions BIGINT, user_clicks BIGINT, user_ctr DOUBLE,
    user_categories MAP(VARCHAR, VARCHAR), user_numbers MAP(VARCHAR, DOUBLE)"""
parameters = { days = "graph.days", smoothing = "features.smoothing", history = "features.history" }
slicing = { table = "behaviour", key = "user_id", row_bytes = 750, shared = "parts/overall" }
row_group_rows = 16_384
*/
WITH their_clicks AS (
    SELECT * FROM behaviour WHERE user_id IS NOT NULL AND in_slice(user_id)
),

their_counts AS (
    SELECT * FROM counts WHERE entity = 'user' AND in_slice(id)
),

their_attributes AS (
    SELECT * FROM users WHERE in_slice(user_id)
)

-- SQLite loads a large table many times faster in key order.
SELECT * FROM ({{ parts/users }})
ORDER BY user_id
