-- A simulated day of pages, a row for each item shown. Hashes stand in for random numbers, so every run is the same.
-- A visit has one niche of 50 items. Half of its items come from that niche, and half by overall popularity.
WITH visits AS (
    SELECT
        hash($day, visit) AS visit,
        -- One user clicks about 700 times every day.
        CASE WHEN visit < 140 THEN 0 ELSE 1 + floor($users * chance(hash($day, visit, 'user')) ** 2) END::INTEGER AS who,
        zipf(hash($day, visit, 'niche'), $items) // 50 AS niche,
        $day_start + to_seconds(floor(85000 * chance(hash($day, visit, 'time')))) AS began
    FROM range($visits) AS numbers (visit)
),

pages AS (
    SELECT *, hash(visit, page) AS request FROM visits CROSS JOIN range(3) AS numbers (page) WHERE page <= visit % 3
),

shown AS (
    SELECT
        *,
        CASE
            WHEN position % 2 = 1 THEN niche * 50 + zipf(hash(request, position), 50)
            ELSE zipf(hash(request, position), $items)
        END AS item
    FROM pages
    CROSS JOIN range(1, 9) AS numbers (position)
)

SELECT
    hex(request) AS request_id,
    'user-' || who AS user_id,
    began + to_seconds(page * 120) AS event_time,
    'niche' || niche || CASE WHEN page > 0 THEN ' cheap' ELSE '' END AS query,
    'sku-' || (item * 7919 % $items) AS item_id,
    min(position) AS position,
    false AS context_only,
    chance(hash(request, item, 'click')) < 0.338 AS clicked
FROM shown
GROUP BY request, who, began, page, niche, item
