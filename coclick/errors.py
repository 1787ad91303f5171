class CoclickError(Exception):
    """A failure that the user can mend. Its message names the cause and the way out."""
