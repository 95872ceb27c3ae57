"""The exception that is reported as one line instead of a traceback."""


class UserError(Exception):
    """A problem that the user can fix; the message names the cause."""
