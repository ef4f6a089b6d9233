"""Finds the files that a log has been rotated to, such as `events.jsonl.1`."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

_COUNTER = re.compile(r".\d{1,5}")


class Generation(NamedTuple):
    """A file of a log, and where it was when it was listed."""

    path: Path
    stat: os.stat_result
    suffix: str
    """What its name has after the log's. It is empty for the current file."""

    @property
    def series(self) -> str:
        """What the suffixes that one way of rotating gives have in common."""
        return re.sub(r"\d+", "0" if _COUNTER.fullmatch(self.suffix) else "1", self.suffix)


def generations(path: Path) -> list[Generation]:
    """A log's rotated files and then the current one, if they exist."""
    found, again = list(_listed(path)), list(_listed(path))
    while not are_same(found, again):
        found, again = again, list(_listed(path))  # A listing during a rotation may skip a file.
    return again


def are_same(files: list[Generation], others: list[Generation]) -> bool:
    """Whether two listings have the same files under the same names."""
    return [(f.path, f.stat.st_ino) for f in files] == [(f.path, f.stat.st_ino) for f in others]


def after(own: Generation, files: list[Generation]) -> list[Generation]:
    """The files that follow one in its series, oldest first, and then the current one."""
    series = sorted((each for each in files if each.series == own.series), key=_usual_place)
    current = [each for each in files if not each.suffix]
    # A writer may still be in the last rotated file. If more are newer than the current one, the
    # folder has been copied, and its times mean nothing.
    if sum(_time(each) > _time(newest) for each in series for newest in current) <= 1:
        if _time(series[0]) > _time(series[-1]):  # Some programs count upwards.
            series.reverse()
        series.sort(key=_time)
    return series[series.index(own) + 1 :] + current if own.suffix else []


def since(time: int, files: list[Generation]) -> list[Generation]:
    """The files that were written to after a time, oldest first, and then the current one."""
    later = (each for each in files if not each.suffix or _time(each) > time)
    return sorted(later, key=lambda each: (not each.suffix, _time(each), _usual_place(each)))


def _time(file: Generation) -> int:
    return file.stat.st_mtime_ns


def _usual_place(file: Generation) -> list[int]:
    """A higher counter is usually older, and a higher date newer."""
    sign = -1 if _COUNTER.fullmatch(file.suffix) else 1
    return [sign * int(digits) for digits in re.findall(r"\d+", file.suffix)]


def _listed(path: Path) -> Iterator[Generation]:
    places: dict[Path, str] = {}
    for log in {path.parent.resolve() / path.name, path.resolve()}:  # They differ for a link.
        pattern = re.compile(re.escape(log.name) + r"([-._]\d[-._:\dTZ]*)")
        if os.access(log.parent, os.R_OK):
            matches = filter(None, (pattern.fullmatch(each.name) for each in log.parent.iterdir()))
            places |= {log.with_name(match[0]): match[1] for match in matches}
    for place, suffix in [*sorted(places.items()), (path, "")]:
        with contextlib.suppress(FileNotFoundError):
            if S_ISREG((stat := place.stat()).st_mode) or not suffix:
                yield Generation(place, stat, suffix)
