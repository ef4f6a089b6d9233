"""Finds the files that a log has been rotated to, such as `events.jsonl.1`."""

import contextlib
import os
import re
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_COUNTER_DIGITS = 5


class Generation(NamedTuple):
    """A file of a log, and where it was when it was listed."""

    path: Path
    stat: os.stat_result


def generations(path: Path) -> list[Generation]:
    """A log's files from the oldest to the one at `path`, which may be missing."""
    found, again = _listed(path), _listed(path)
    while [(p, s.st_ino) for p, s in found] != [(p, s.st_ino) for p, s in again]:
        found, again = again, _listed(path)  # A listing during a rotation may skip a file.
    return again


def _listed(path: Path) -> list[Generation]:
    pattern = re.compile(re.escape(path.name) + r"[-._](\d[-._\d]*)")
    names = os.listdir(path.parent) if os.access(path.parent, os.R_OK) else []  # noqa: PTH208
    matches = sorted(filter(None, map(pattern.fullmatch, names)), key=_numbers)
    rotated = _existing(path.with_name(match[0]) for match in matches)
    # Most programs give the oldest file the highest counter, but some count upwards.
    counts_down = bool(matches) and len(matches[-1][1]) <= _COUNTER_DIGITS
    if counts_down and rotated and rotated[-1].stat.st_mtime <= rotated[0].stat.st_mtime:
        rotated.reverse()
    return rotated + _existing([path])


def _numbers(match: re.Match[str]) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", match[1])]


def _existing(paths: Iterable[Path]) -> list[Generation]:
    found = []
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            found.append(Generation(path, path.stat()))
    return [each for each in found if not stat.S_ISDIR(each.stat.st_mode)]
