"""Parses times in the many ways that people and spreadsheets write them."""

import contextlib
import itertools
import re
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tflo.files.parsers.cells import Cells, Scan, cast, refuse, tidied
from tflo.files.parsers.time_kinds import TimeKind

ORDERS = ("dmy", "mdy", "ymd")
_MONTHS = "january february march april may june july august september october november december"
_MOMENT = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+)?"
    r"(?P<date>\d{8}|[a-z\d]+[-/.,\s]+[a-z\d]+[-/.,\s]+\d{1,4})"
    r"(?:(?:t|,?\s+(?:at\s+)?|[_:])(?P<hour>\d{1,2})[:.]?(?P<minute>[0-5]\d)"
    r"(?:[:.]?(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d{1,9})\d*)?)?\s*(?:(?P<half>[ap])\.?m\.?)?"
    r"\s*(?P<zone>(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<hours>[01]?\d):?(?P<minutes>[0-5]\d)?)?))?$"
)
_UNREADABLE = "which is not a time. Write it as in 2026-03-04T12:30:00Z."
_UNPADDED = "whose time has lost its leading zeros, so 1500 may be 00:15:00. Write it with colons."


def _readings(text: str) -> dict[str, int]:
    """The days since 1970 that a date stands for, under each order of its parts that gives one."""
    parts = re.findall(r"[a-z]+|\d+", re.sub(r"(?<=\d)(st|nd|rd|th)", "", text))
    if len(text) == 8 and text.isdigit():
        parts = [text[:4], text[4:6], text[6:]]
    named = [index for index, part in enumerate(parts) if part.isalpha()]
    starts_with_year = len(parts[0]) == 4 and parts[0].isdigit()
    if starts_with_year or named:
        day = _day(parts, "ymd" if starts_with_year else "mdy" if named == [0] else "dmy")
        return dict.fromkeys(ORDERS, day) if day is not None else {}
    orders = ORDERS[:2] if "." in text or len(parts[-1]) > 2 else ORDERS
    return {order: day for order in orders if (day := _day(parts, order)) is not None}


def _day(parts: list[str], order: str) -> int | None:
    with contextlib.suppress(ValueError):
        part = dict(zip(order, parts, strict=True))
        names = enumerate(_MONTHS.split(), 1)
        month = next((n for n, name in names if part["m"] in (name, name[:3], name[:4])), part["m"])
        year = int(part["y"])
        if len(part["y"]) == 2:
            year += 2000 if year < 69 else 1900  # as POSIX has it
        if year >= 1000:
            return (date(year, int(month), int(part["d"])) - date(1970, 1, 1)).days
    return None


def _parts(cells: Cells) -> Cells:
    spaced = pc.replace_substring_regex(tidied(cells), r"[\x{a0}\x{202f}]", " ")
    return pc.extract_regex(spaced, _MOMENT)


class DateParser:
    """Parses one column of one file. The result is in UTC if the text has offsets."""

    def __init__(self, scan: Scan, order: str | None, kind: TimeKind) -> None:
        self._kind = kind
        self._scan, self._orders = scan, [order] if order else list(ORDERS)

    def __call__(self, cells: Cells) -> Cells:
        for unit, zone in itertools.product(("us", "ns"), (None, "UTC")):
            if (plain := cast(cells, pa.timestamp(unit, zone))) is not None:
                are_days = pc.max(pc.binary_length(cells)).as_py() == len("2026-03-04")
                return self._kind.days(plain) if are_days else self._kind.unified(plain)
        parts = _parts(cells)
        refuse(pc.and_(parts.is_null(), tidied(cells).is_valid()), _UNREADABLE)
        refuse(pc.match_substring_regex(cells, r"\d \d{3}(\d\d)?\s*$"), _UNPADDED)

        def text(name: str) -> Cells:
            return pc.struct_field(parts, name).fill_null("")

        def number(digits: Cells) -> Cells:
            return pc.utf8_lpad(digits, 1, "0").cast(pa.int64()).to_numpy()

        hour, half = number(text("hour")), text("half").to_numpy(zero_copy_only=False)
        parts_of_hour = sum(number(text(name)) for name in ("minute", "second", "fraction"))
        refuse(pa.array(hour > np.where(half == "", 23 + (parts_of_hour == 0), 12)), _UNREADABLE)
        hour = np.where(half == "", hour, hour % 12 + 12 * (half == "p"))
        offset = number(text("hours")) * 60 + number(text("minutes"))
        offset = np.where(pc.equal(text("sign"), "-"), -offset, offset)
        days = self._days(pc.struct_field(parts, "date"))
        seconds = ((days * 24 + hour) * 60 + number(text("minute")) - offset) * 60
        seconds += number(text("second"))
        refuse(pa.array(abs(seconds) >= 2**63 // 10**9), "but times reach from 1678 to 2261.")
        ns = seconds * 10**9 + number(pc.utf8_rpad(text("fraction"), 9, "0"))
        naive = np.asarray(pc.equal(text("zone"), ""))
        zone = None if naive.all() else "UTC"
        exact = pa.array(ns, pa.timestamp("ns", zone), mask=np.asarray(parts.is_null()))
        times = exact if (ns % 1000).any() else exact.cast(pa.timestamp("us", zone))
        are_days = pc.all(pc.equal(text("hour"), "")).as_py()
        return self._kind.days(times) if are_days else self._kind.unified(times, naive)

    def _narrow(self, dates: Cells) -> None:
        """Rule out the orders that some date cannot have. `_days` reports a date that fits none."""
        for text in dates.unique().drop_null().to_pylist():
            readings = _readings(text)
            self._orders = [order for order in self._orders if order in readings] or self._orders

    def _days(self, dates: Cells) -> Cells:
        distinct = dates.dictionary_encode()
        readings = list(map(_readings, distinct.dictionary.to_pylist()))

        def options() -> list[set[int]]:
            return [{each[o] for o in self._orders if o in each} for each in readings]

        def rows_where(flags: list[bool]) -> Cells:
            return pa.array(flags, pa.bool_()).take(distinct.indices)

        refuse(rows_where([not each for each in readings]), _UNREADABLE)
        self._narrow(dates)
        if any(len(days) > 1 for days in options()):
            for cells in self._scan():
                self._narrow(pc.struct_field(_parts(cells), "date"))
                if len(self._orders) == 1:
                    break
        choices = " or ".join(f"--dates {order}" for order in self._orders)
        refuse(
            rows_where([len(days) > 1 for days in options()]),
            f"and nothing in the file tells the day from the month or year. Give {choices}.",
        )
        refuse(
            rows_where([not days for days in options()]),
            f"which is no date in the order of the others ({choices}).",
        )
        days = pa.array([min(each) for each in options()], pa.int64())
        return days.take(distinct.indices).fill_null(0).to_numpy()
