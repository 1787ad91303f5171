-- Each row of AdsInfo.
SELECT
    AdID AS item_id,
    CategoryID AS category_id,
    Price AS price,
    'ad''s description' AS kind,
    CASE WHEN AdID IN (SELECT item_id FROM shown WHERE day IS NOT NULL) THEN 'items' ELSE 'left out: never shown' END
        AS outcome
FROM AdsInfo
