"""How large a thing in a log or a request may be. Each is far above real use, and the docs state them."""

from datetime import timedelta

# Logs count these in bytes and requests in characters, so that whatever was stored can be asked for.
MAX_ID_LENGTH = 1024
MAX_QUERY_LENGTH = 10_000
CLOCK_SKEW = timedelta(minutes=10)

MAX_LINE_BYTES = 2_000_000
MAX_JSON_BYTES = 16 * 1024 * 1024
MAX_JSON_DEPTH = 32
MAX_PAGE_ITEMS = 5000
MAX_CANDIDATES = 50_000
MAX_ATTRIBUTES = 2000
HEADER_WITHIN_LINES = 20
