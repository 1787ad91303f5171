class CoclickError(Exception):
    """A failure that the user can fix. Its message names the cause and the remedy."""


class Unavailable(CoclickError):
    """A store, a database or a release cannot be reached now. Trying again later may help."""


class BadRequest(CoclickError):
    """An invalid lookup, ranking request or event."""
