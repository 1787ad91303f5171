-- Today's candidates: the ads that shared most pages with a request's ads on earlier days.
-- Each ad contributes only its closest ads, which bounds the work for ads that are shown everywhere.
WITH ads AS (
    SELECT DISTINCT request_id, event_time, item_id FROM today
),

closest AS (
    SELECT item_id, other, pages
    FROM together
    SEMI JOIN ads USING (item_id)
    QUALIFY row_number() OVER (PARTITION BY item_id ORDER BY pages DESC, other) <= $candidates
),

scored AS (
    SELECT request_id, event_time, other, sum(pages) AS pages
    FROM ads
    INNER JOIN closest USING (item_id)
    GROUP BY request_id, event_time, other
)

SELECT request_id, event_time, min_by(other, (-pages, other), $candidates) AS item_ids
FROM scored
GROUP BY request_id, event_time
