class CoclickError(Exception):
    """A failure that the user can fix. Its message names the cause and the way out."""


class Unavailable(CoclickError):
    """A store, a database or a release cannot be reached now. Trying again later may help."""


class BadRequest(CoclickError):
    """A lookup, a ranking or an event that is wrong in itself."""
