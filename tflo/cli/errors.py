"""Failures, and text that is safe to show on a terminal."""


class CommandError(Exception):
    """A failure to report in one line."""


def printable(text: str) -> str:
    r"""The text, with control characters spelled out.

    >>> print(printable("\x1b[2Jé"))
    \x1b[2Jé
    """
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
