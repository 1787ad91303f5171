"""How large a thing in a log may be. Each is far above real use, and docs/logs.md states them."""

MAX_LINE_BYTES = 2_000_000
MAX_JSON_BYTES = 16 * 1024 * 1024
MAX_JSON_DEPTH = 32
MAX_ID_BYTES = 1024
MAX_QUERY_BYTES = 10_000
MAX_PAGE_ITEMS = 5000
MAX_CANDIDATES = 50_000
MAX_ATTRIBUTES = 2000
HEADER_WITHIN_LINES = 20
