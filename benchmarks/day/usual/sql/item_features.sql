SELECT
    (getvariable('day') + 1)::TIMESTAMPTZ AS valid_from,
    item_id,
    coalesce(neighbors, []) AS neighbors,
    coalesce(neighbor_weights, []) AS neighbor_weights,
    coalesce(impressions, 0) AS item_impressions,
    coalesce(clicks, 0) AS item_clicks,
    coalesce(ctr, 0) AS item_ctr,
    category,
    brand,
    style,
    price
FROM 'logs/items/items.csv'
LEFT JOIN today('neighbors') USING (item_id)
LEFT JOIN statistics('counts', 'item') ON item_id = id
