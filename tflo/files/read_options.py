"""The command's options that say how files are to be read."""

import fnmatch
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from tflo.files.errors import FileError


@dataclass(frozen=True)
class ReadOptions:
    """`by_file` has the values of the options that take `[FILE=]VALUE`, by the option's name."""

    encoding: str | None = None
    decimal: str | None = None
    dates: str | None = None
    text: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    time_from: tuple[str, ...] = ()
    by_file: dict[str, list[str]] = field(default_factory=dict)
    has_one_file: bool = True

    def value_for(self, file: str, option: str) -> str:
        """The last value that an option has for a file, for a glob that it fits, or for all."""
        for given in reversed(self.by_file.get(option, ())):
            pattern, _, value = given.rpartition("=")
            if pattern in ("", file) or fnmatch.fnmatch(str(Path(file)), str(Path(pattern))):
                return value
        return ""

    def count_for(self, file: str, option: str) -> int:
        """The same, for an option that counts lines. It is 0 if it was not given."""
        if not (value := self.value_for(file, option) or "0").isdecimal():
            raise FileError(f"{option} needs a count of lines, but got {value!r}.")
        return int(value)

    def spelled(self, file: str, option: str, value: object) -> str:
        """An option as a message advises it. It names its file, unless there is no other."""
        return f"{option} {shlex.quote(str(value) if self.has_one_file else f'{file}={value}')}"
