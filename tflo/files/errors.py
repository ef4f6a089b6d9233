"""What can be wrong with a file."""

import reprlib

from tflo.errors import TfloError

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 60
_short.maxlist = 20
brief = _short.repr


class FileError(TfloError, ValueError):
    """A file cannot be read or written. The message says where and why."""


class CellError(Exception):
    """A bad value in a column. Whoever knows the file and the field makes it a `FileError`."""

    def __init__(self, row: int, reason: str) -> None:
        super().__init__(reason)
        self.row = row
