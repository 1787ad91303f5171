SELECT user_id, item_id, event_time, request_id, query FROM records WHERE outcome = 'clicks' ORDER BY ordinal
