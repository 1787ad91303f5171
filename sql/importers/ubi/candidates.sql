-- Where a query has impressions, its hits are the candidates.
SELECT request_id, event_time, hits AS item_ids FROM records WHERE outcome = 'candidates' ORDER BY ordinal
