-- A snapshot without the attributes named.
SELECT * REPLACE (
    map_from_entries([entry FOR entry IN map_entries(categories) IF NOT list_contains($names, entry.key)]) AS categories,
    map_from_entries([entry FOR entry IN map_entries(numbers) IF NOT list_contains($names, entry.key)]) AS numbers
)
FROM stored
