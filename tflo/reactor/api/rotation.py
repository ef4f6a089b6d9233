"""Finds the files that a log has been rotated to, such as `events.jsonl.1`."""

import contextlib
import os
import re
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
    pattern, found = re.compile(re.escape(path.name) + r"[-._](\d[-._\d]*)"), []
    names = os.listdir(path.parent) if os.access(path.parent, os.R_OK) else []  # noqa: PTH208
    matches = filter(None, map(pattern.fullmatch, names))
    for name in [*(match[0] for match in sorted(matches, key=_place)), path.name]:
        with contextlib.suppress(FileNotFoundError):
            found.append(Generation(each := path.with_name(name), each.stat()))
    return [each for each in found if each.path.is_file()]


def _place(match: re.Match[str]) -> tuple[int, str]:
    """A higher counter is older, and a higher date is newer."""
    suffix = match[1]
    is_counter = suffix.isdecimal() and len(suffix) <= _COUNTER_DIGITS
    return -int(suffix) if is_counter else 0, suffix
