"""The command's options that say how files are to be read."""

import functools
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from tflo.files.errors import FileError
from tflo.files.folders import expand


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
        """The last value that an option has for a file, for its glob or folder, or for all."""
        for given in reversed(self.by_file.get(option, ())):
            pattern, _, value = given.rpartition("=")
            if not pattern or Path(file).resolve() in self._files_of(pattern):
                return value
        return ""

    @functools.cached_property
    def _files_of(self) -> Callable[[str], set[Path]]:
        return functools.cache(lambda pattern: {Path(n).resolve() for n in expand([pattern])})

    def count_for(self, file: str, option: str) -> int:
        """The same, for an option that counts lines. It is 0 if it was not given."""
        if not (value := self.value_for(file, option) or "0").isdecimal():
            raise FileError(f"{option} needs a count of lines, but got {value!r}.")
        return int(value)

    def spelled(self, file: str, option: str, value: object) -> str:
        """An option as a message advises it. It names its file, unless there is no other."""
        return f"{option} {shlex.quote(str(value) if self.has_one_file else f'{file}={value}')}"
