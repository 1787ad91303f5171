-- The rows of user_features that tomorrow's samples read: those of the users who have a page then.
/*
stage = "samples"
reads = { counts = "window", behaviour = "window", pages = "D+1", users = "snapshot" }
gives = """
    serves_day VARCHAR, valid_from TIMESTAMPTZ, user_id VARCHAR,
    history VARCHAR[], history_times BIGINT[], context VARCHAR[][],
    user_impressions BIGINT, user_clicks BIGINT, user_ctr DOUBLE,
    user_categories MAP(VARCHAR, VARCHAR), user_numbers MAP(VARCHAR, DOUBLE)"""
parameters = { days = "graph.days", smoothing = "features.smoothing", history = "features.history" }
freezes = true
serves_next_day = true
slicing = { table = "pages", key = "user_id", row_bytes = 20_000, shared = "parts/overall" }
row_group_rows = 16_384
*/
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
