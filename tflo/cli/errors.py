"""The failures of commands."""


class CommandError(Exception):
    """A failure to report in one line."""
