"""The error of the command line."""


class CommandError(Exception):
    """A command failed in a way that is reported in one line, with no traceback."""
