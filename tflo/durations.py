"""Parses durations into int nanoseconds, and formats them."""

import re
import sys
from datetime import timedelta
from fractions import Fraction
from typing import TYPE_CHECKING, TypeAlias, Union

if TYPE_CHECKING:
    import numpy as np

Duration: TypeAlias = Union[str, timedelta, "np.timedelta64"]

UNITS = {
    "ns": 1,
    "us": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
    "d": 86400 * 10**9,
}
LONGEST = 2**62
_LENGTHS = {**UNITS, "w": 7 * UNITS["d"]}
_OTHER_SPELLINGS = {
    "ns": "N nano nanos nanosecond nanoseconds",
    "us": "U µs micro micros microsecond microseconds",
    "ms": "L milli millis millisecond milliseconds",
    "s": "S sec secs second seconds",
    "m": "T min mins minute minutes",
    "h": "H hr hrs hour hours",
    "d": "D day days",
    "w": "W week weeks",
}
"""Those of pandas. The case of a word does not matter, but that of one or two letters does."""
_SPELLINGS = {word: unit for unit, words in _OTHER_SPELLINGS.items() for word in words.split()}
_WORD = "[a-zA-Zµ]+"
_PART = rf"(\d{{1,30}}(?:\.\d{{1,30}})?) ?({_WORD}) ?"
_CALENDAR = {"mo", "month", "months", "q", "y", "year", "years"}
_CALENDAR |= {unit + end for unit in "MQYA" for end in ("", "S", "E")}


def nanoseconds(duration: object, name: str, *, zero: bool = False, signed: bool = False) -> int:
    """The length of the duration that a user gave for `name`. It must be positive by default."""
    length = length_of(duration, name)
    if not signed and length < (0 if zero else 1):
        need = "must not be negative" if zero else "must be longer than zero"
        raise ValueError(f"{name} {need}, but is {duration!r}.")
    if abs(length) > LONGEST:
        raise ValueError(f"{name} is {duration!r}, and the longest duration is 146 years.")
    return length


def length_of(duration: object, name: str) -> int:
    """The nanoseconds in a duration of any sign and size."""
    if isinstance(duration, timedelta):
        extra: int = getattr(duration, "nanoseconds", 0)  # pandas keeps them
        return timedelta.__floordiv__(duration, timedelta(microseconds=1)) * 1000 + extra
    np = sys.modules.get("numpy")  # Not imported here, so that an event loop need not wait for it.
    if np and isinstance(duration, np.timedelta64):
        unit, step = np.datetime_data(duration.dtype)
        return _parse(f"{int(duration.astype(np.int64)) * step}{unit}", name)
    if isinstance(duration, str):
        return _parse(duration, name)
    raise TypeError(
        f'{name} must be a duration, such as "30s" or a timedelta, '
        f"but is {duration!r} ({type(duration).__name__})."
    )


def respelled(text: str) -> str:
    """A duration with its units in tflo's own spelling.

    >>> respelled("1 Day 30T")
    '1 d 30m'
    """

    def unit(found: re.Match[str]) -> str:
        return _SPELLINGS.get(found[0].lower() if len(found[0]) > 2 else found[0], found[0])

    return re.sub(_WORD, unit, text)


def _parse(text: str, name: str) -> int:
    body = respelled(text).strip().removeprefix("-")
    parts = re.findall(_PART, body) if re.fullmatch(f"(?:{_PART})+", body) else []
    if any(unit in _CALENDAR for _, unit in parts):
        minutes = "".join(f' For minutes, write "{n}m".' for n, unit in parts if unit == "M")
        raise ValueError(
            f"{name} is {text!r}, but months and years have no fixed length. "
            f'Use days, as in "30d".{minutes}'
        )
    if not parts or any(unit not in _LENGTHS for _, unit in parts):
        raise ValueError(
            f'{name} is {text!r}, which is no duration. Write one as "1500ms", "6h" or "1h30m", '
            f"with the units {', '.join(UNITS)}."
        )
    length = round(sum((Fraction(n) if "." in n else int(n)) * _LENGTHS[u] for n, u in parts))
    return -length if text.strip().startswith("-") else length


def describe(length: int) -> str:
    """Format nanoseconds in the largest unit that divides them, such as "90s"."""
    unit = next(unit for unit in reversed(UNITS) if length % UNITS[unit] == 0)
    return f"{length // UNITS[unit]}{unit}" if length else "0s"
