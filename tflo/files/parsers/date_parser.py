"""Parses times in the many ways that people and spreadsheets write them."""

import itertools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tflo.files.date_spellings import MIDNIGHT, MOMENT, ORDERS, is_whole_date, readings_of
from tflo.files.parsers.cells import Cells, Scan, cast, refuse, tidied
from tflo.files.parsers.time_kinds import TimeKind

_UNREADABLE = "which is not a time. Write it as in 2026-03-04T12:30:00Z."
_UNPADDED = "whose time has lost its leading zeros, so 1500 may be 00:15:00. Write it with colons."


def _parts(cells: Cells) -> Cells:
    spaced = pc.replace_substring_regex(tidied(cells), r"[\x{a0}\x{202f}]", " ")
    return pc.extract_regex(spaced, MOMENT)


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

    def iso_dates(self, cells: Cells) -> Cells:
        """Text with each date that says its century in ISO 8601, and all else as it is."""
        dates = [text for text in cells.unique().drop_null().to_pylist() if is_whole_date(text)]
        is_date = pc.is_in(cells, pa.array(dates, pa.string()))
        texts = pc.replace_substring_regex(pc.if_else(is_date, cells, None), MIDNIGHT, "")
        days = pa.array(self._days(pc.struct_field(_parts(texts), "date")), pa.int32())
        return pc.if_else(is_date, days.cast(pa.date32()).cast(pa.string()), cells)

    def _narrow(self, dates: Cells) -> None:
        """Rule out the orders that some date cannot have. `_days` reports a date that fits none."""
        for text in dates.unique().drop_null().to_pylist():
            readings = readings_of(text)
            self._orders = [order for order in self._orders if order in readings] or self._orders

    def _days(self, dates: Cells) -> Cells:
        distinct = dates.dictionary_encode()
        readings = list(map(readings_of, distinct.dictionary.to_pylist()))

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
