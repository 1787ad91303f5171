"""Size limits for logs and requests. Each is far above real use, and all are documented."""

from datetime import timedelta

# Counted in bytes for logs and in characters for requests, so that any stored value can be requested.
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
