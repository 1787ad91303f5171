import hashlib
import json


def digest(*parts: object) -> str:
    """A short, stable name for some JSON-like values, used to tell whether anything changed."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def user_digest(user: str) -> str:
    """All that is kept of a forgotten user's id."""
    return hashlib.sha256(user.encode()).hexdigest()
