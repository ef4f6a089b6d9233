"""Reads the size, step, offset and zone of tumbling windows, and says what each counts."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tflo.calendars import grids, zones
from tflo.calendars.grids import CLOCK, DAYS, ELAPSED, MONTHS, Grid
from tflo.calendars.zones import DAY
from tflo.durations import LONGEST, UNITS, describe, nanoseconds, respelled
from tflo.engine.state import later
from tflo.native.arrays import Ints, address
from tflo.native.jit import entry
from tflo.native.memory import view
from tflo.plan.fields import zone_name
from tflo.plan.node import Op

MOST_OVERLAP = 1_000_000
_CALENDAR = re.compile(r"\s*(-?\d{1,30}) ?(d|w|mo|q|y)\s*")
_LIKE_CALENDAR = re.compile(r"\d ?(?:(?:[MA][SE]?|[DW])(?![a-zA-Z])|(?i:mo|q|y|day|week))")
_COUNTS = {"d": (1, DAYS), "w": (7, DAYS), "mo": (1, MONTHS), "q": (3, MONTHS), "y": (12, MONTHS)}
_NANOSECONDS = {ELAPSED: 1, CLOCK: 1, DAYS: DAY, MONTHS: 31 * DAY}
_FIRST_MONDAY = 4 * DAY


class Length(NamedTuple):
    """A count of one of the units of `grids`."""

    amount: int
    unit: int

    @property
    def nanoseconds(self) -> int:
        """Its greatest length in UTC."""
        return self.amount * _NANOSECONDS[self.unit]

    def __str__(self) -> str:
        return f"{self.amount}mo" if self.unit == MONTHS else describe(self.nanoseconds)


def _length(given: object, name: str, signed: bool = False) -> Length:
    found = _CALENDAR.fullmatch(respelled(given)) if isinstance(given, str) else None
    if not found:
        if isinstance(given, str) and _LIKE_CALENDAR.search(given):
            raise ValueError(
                f"{name} is {given!r}, but a calendar length is one whole number and one of the "
                'units d, w, mo, q and y, as in "1d" or "18mo". Minutes are m.'
            )
        return Length(nanoseconds(given, name, signed=signed), ELAPSED)
    if int(found[1]) <= 0 and not signed:
        raise ValueError(f"{name} must be longer than zero, but is {given!r}.")
    if int(found[1]) == 0:
        return Length(0, ELAPSED)
    count, unit = _COUNTS[found[2]]
    length = Length(int(found[1]) * count, unit)
    if abs(length.nanoseconds) > LONGEST:
        raise ValueError(f"{name} is {given!r}, and the longest duration is 146 years.")
    return length


@dataclass(frozen=True)
class Schedule(Op):
    """When windows start and end. As a parameter of compiled code, it is a `Grid`'s address."""

    size: Length
    every: Length
    offset: int
    months_offset: int
    zone: str | None
    """None until the plan fills in the graph's."""

    @classmethod
    def of(cls, size: object, every: object, offset: object, tz: object) -> "Schedule":
        """Check what a user gave to `tumbling`."""
        length = _length(size, "size")
        step = length if every is None else _length(every, "every")
        shift = Length(0, ELAPSED) if offset is None else _length(offset, "offset", signed=True)
        if length.nanoseconds > MOST_OVERLAP * step.nanoseconds:
            raise ValueError(
                f"Each sample would be in over {MOST_OVERLAP:,} windows. Pass a longer every=."
            )
        if MONTHS in (length.unit, shift.unit) and step.unit != MONTHS:
            raise ValueError(
                "Months have no fixed length, so a size or an offset in months needs windows that "
                f'start at a month, as with every="1mo", but these start every {step}.'
            )
        if shift.unit == MONTHS:
            return cls(length, step, 0, shift.amount % step.amount, zone_name(tz))
        is_weekly = step.unit == DAYS and "w" in respelled(str(size if every is None else every))
        ahead = shift.nanoseconds + _FIRST_MONDAY * is_weekly
        return cls(
            length,
            step,
            ahead if step.unit == MONTHS else ahead % step.nanoseconds,
            0,
            zone_name(tz),
        )

    @property
    def needs_calendar(self) -> bool:
        return self.zone is None and max(self.size.unit, self.every.unit) >= DAYS

    def in_zone(self, zone: str) -> "Schedule":
        zone, size, every = self.zone or zone, self.size, self.every
        if zone == "UTC" and every.unit != MONTHS:  # Its days all have one length.
            size, every = Length(size.nanoseconds, ELAPSED), Length(every.nanoseconds, ELAPSED)
        elif every.unit == ELAPSED and size.unit == DAYS:
            raise ValueError(
                f"A local day in {zone} has no fixed length, so windows of {size} cannot start "
                f'every {every}. Write the size as elapsed time, as in "{24 * size.amount}h", or '
                'start them every="1d".'
            )
        elif every.unit == ELAPSED and every.amount < DAY and DAY % every.amount == 0:
            every = Length(every.amount, CLOCK)
            size = every if size == self.every else size
        return replace(self, size=size, every=every, zone="UTC" if every.unit == ELAPSED else zone)

    def identity(self, version: str | None) -> str:
        """What the lengths in nanoseconds, which are among a window's arguments, leave unsaid."""
        if self.every.unit == ELAPSED:
            return ""
        units = [("elapsed", "clock", "days", "months")[n.unit] for n in (self.size, self.every)]
        return f"[{', '.join(units)}, {self.months_offset}, {json.dumps(self.zone)}]"

    @property
    def longest(self) -> int:
        """How long a window can be. Clocks that go back lengthen it, by up to a whole day."""
        is_fixed = self.size.unit == ELAPSED or self.zone == "UTC"
        return self.size.nanoseconds + (0 if is_fixed else DAY)

    @property
    def usual_longest(self) -> int:
        """How long a window is if clocks go back in it by an hour."""
        return min(self.longest, self.size.nanoseconds + min(self.size.nanoseconds, UNITS["h"]))

    @property
    def shortest_step(self) -> int:
        """The usual least time from one window's start to the next."""
        every = self.every
        return 28 * DAY * every.amount if every.unit == MONTHS else every.nanoseconds

    @property
    def overlaps(self) -> bool:
        """Whether a time can be in several windows."""
        if self.size.unit == self.every.unit:
            return self.size.amount > self.every.amount
        return self.size.nanoseconds > self.shortest_step

    def words(self) -> Ints:
        """The fields of the `Grid`. The zone's table, to which it points, is never freed."""
        assert self.zone is not None
        zone = address(zones.table_of(self.zone))
        offsets = self.offset, self.months_offset
        return np.array([*self.size, *self.every, *offsets, zone, self.longest, self.overlaps])

    def bind(self, machine: Any) -> int:
        assert self.zone is not None
        machine.keep(zones.table_of(self.zone))  # An export copies only what a machine keeps.
        place: int = machine.keep(self.words())
        return place

    def closes_by(self, start: int) -> int:
        """When the last window that began by `start` closes, or `start` if that is later."""
        words = self.words()
        end: int = _last_end(address(words), start)
        return end


@entry
def _last_end(words: int, ts: int) -> int:
    grid = view(Grid, words)
    return max(grids.end_of(grid, grids.starts_around(grid, ts)[0]), later(ts, 0))
