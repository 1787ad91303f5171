-- Where impressions say what was seen, the hits are what it was chosen from.
SELECT request_id, event_time, hits AS item_ids FROM records WHERE outcome = 'candidates' ORDER BY ordinal
