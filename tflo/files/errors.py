"""The errors of reading and writing files."""

from tflo.errors import TfloError


class FileError(TfloError, ValueError):
    """A file cannot be read or written. The message says where and why."""


class CellError(Exception):
    """A bad value in a column. The `Converter` adds the file and field to make a `FileError`."""

    def __init__(self, row: int, reason: str) -> None:
        super().__init__(reason)
        self.row = row
