CREATE OR REPLACE MACRO today(name) AS TABLE
FROM read_parquet(name || '/' || getvariable('day') || '.parquet');

CREATE OR REPLACE MACRO since(name, first_day) AS TABLE
SELECT * EXCLUDE (filename)
FROM read_parquet(name || '/*.parquet', filename = true)
WHERE parse_filename(filename, true)::DATE BETWEEN first_day AND getvariable('day');

CREATE OR REPLACE MACRO statistics(name, wanted) AS TABLE
SELECT
    id,
    sum(impressions)::BIGINT AS impressions,
    sum(clicks)::BIGINT AS clicks,
    (sum(clicks) + 50 * sum(sum(clicks)) OVER () / sum(sum(impressions)) OVER ()) / (sum(impressions) + 50) AS ctr
FROM since(name, getvariable('first_day'))
WHERE entity = wanted
GROUP BY id;
