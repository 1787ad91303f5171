-- How each attribute of a snapshot is distributed: a number's quantiles, or the shares of a category's common values.
WITH sampled AS (
    SELECT categories, numbers FROM stored WHERE hash(id) % $step = 0
),

counted AS (
    SELECT key, value, count(*) AS holders, holders / sum(holders) OVER (PARTITION BY key) AS share
    FROM (SELECT unnest(map_entries(categories), recursive := true) FROM sampled)
    GROUP BY key, value
    QUALIFY row_number() OVER (PARTITION BY key ORDER BY holders DESC, value) <= $values
)

SELECT key AS name, quantile_disc(value, $quantiles) AS quantiles, NULL AS shares
FROM (SELECT unnest(map_entries(numbers), recursive := true) FROM sampled)
GROUP BY key
UNION ALL
-- The profile is stored in the ledger, which must hold no user data, so values become short, colliding hashes.
SELECT key, NULL, map(list(bucket), list(share))
FROM (SELECT key, left(md5(value), 4) AS bucket, round(sum(share), 4) AS share FROM counted GROUP BY key, bucket)
GROUP BY key
