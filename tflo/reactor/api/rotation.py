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
    """What its name has after the log's, without any `.gz`. It is empty for the current file."""

    @property
    def is_packed(self) -> bool:
        """Whether it is a rotated file that has been packed with gzip."""
        return bool(self.suffix) and self.path.suffix == ".gz"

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
        series = _by_age(series)
    return series[series.index(own) + 1 :] + current if own.suffix else []


def since(time: int, files: list[Generation]) -> list[Generation]:
    """The files that were written to after a time, oldest first, and then the current one."""
    later = (each for each in files if not each.suffix or _time(each) > time)
    return sorted(later, key=lambda each: (not each.suffix, _time(each), _usual_place(each)))


def _by_age(series: list[Generation]) -> list[Generation]:
    """A series that is in its usual order, oldest first. Some programs count upwards.

    Packing may give a file a new time, so a packed file's is not compared with an unpacked one's.
    """
    kinds = (
        [each for each in series if each.is_packed == is_packed] for is_packed in (False, True)
    )
    alike = max(kinds, key=len)
    is_reversed = _time(alike[0]) > _time(alike[-1]) if len(alike) > 1 else series[-1].is_packed
    series = series[::-1] if is_reversed else series
    return sorted(series, key=_time) if len(alike) == len(series) else series


def _time(file: Generation) -> int:
    return file.stat.st_mtime_ns


def _usual_place(file: Generation) -> list[int]:
    """A higher counter is usually older, and a higher date newer."""
    sign = -1 if _COUNTER.fullmatch(file.suffix) else 1
    return [sign * int(digits) for digits in re.findall(r"\d+", file.suffix)]


def _listed(path: Path) -> Iterator[Generation]:
    places: dict[Path, str] = {}
    for log in {path.parent.resolve() / path.name, path.resolve()}:  # They differ for a link.
        pattern = re.compile(re.escape(log.name) + r"([-._]\d[-._:\dTZ]*?)(\.gz)?")
        if os.access(log.parent, os.R_OK):
            matches = filter(None, (pattern.fullmatch(each.name) for each in log.parent.iterdir()))
            places |= {log.with_name(match[0]): match[1] for match in matches}
    # While a file is being packed, only the original is whole.
    whole = (p for p in sorted(places) if p.suffix != ".gz" or p.with_suffix("") not in places)
    for place, suffix in [*((each, places[each]) for each in whole), (path, "")]:
        with contextlib.suppress(FileNotFoundError):
            if S_ISREG((stat := place.stat()).st_mode) or not suffix:
                yield Generation(place, stat, suffix)
