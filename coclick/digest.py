import hashlib
import json


def digest(*parts: object) -> str:
    """A short, stable name for some JSON-like values, used to tell whether anything changed."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]
