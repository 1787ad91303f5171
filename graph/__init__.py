"""The item co-occurrence graph: clicks into sessions, sessions into a day's edges, edges into neighbour tables."""

from coclick import terms
from coclick.storage.slices import Slicing
from coclick.storage.tables import Table, today, window

SESSIONS = Table(
    name="sessions",
    reads={"behaviour": today},
    parameters=lambda settings: {
        "gap_minutes": settings.graph.session_gap_minutes,
        "query_similarity": settings.graph.query_similarity,
        "unspaced": terms.UNSPACED,
        "separators": terms.SEPARATORS,
    },
)

EDGES = Table(
    name="edges",
    reads={"sessions": today},
    parameters=lambda settings: {"window": settings.graph.window, "user_cap": settings.graph.user_cap},
)

NEIGHBORS = Table(
    name="neighbors",
    reads={"edges": window},
    parameters=lambda settings: {"neighbors": settings.graph.neighbors},
    settles=True,
    slicing=Slicing("edges", "item_id", row_bytes=300),
)
