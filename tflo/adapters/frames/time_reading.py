"""Reads a frame's column of times as instants, by the graph's zone."""

import itertools
from collections.abc import Sequence

import numpy as np

from tflo.adapters import record_errors, times
from tflo.adapters.frames.columns import Column, stamps_of
from tflo.adapters.local_times import InputOrder
from tflo.adapters.source_rules import SourceRules
from tflo.calendars.wall_times import Unsettled
from tflo.engine.state import NO_KEY, NO_TIME
from tflo.execution.merging import Stamps
from tflo.native.arrays import Ints, Slots


def read_times(
    column: Column, rules: SourceRules, keys: Sequence[Column] = ()
) -> tuple[Stamps, Unsettled | None]:
    """The times, and those among them that are undecided, which have their first instants.

    `keys` are the key's columns, for errors.
    """
    local, dtype = rules.local_times, column.numpy_type()

    def refusal(row: int, reason: object) -> Exception:
        parts = tuple(key.at(row) for key in keys)
        key = None if not parts else parts if rules.key_is_list else parts[0]
        return record_errors.locate(column.refusal(row, reason), key=key)

    if not (local.zone or local.assumes_utc) or (dtype is not None and dtype.kind != "M"):
        return column.times(rules.scale), None
    if dtype is None:
        plain = column.converted(local.plain, refusal=refusal)
        pairs = [(n, *time) for n, time in enumerate(plain) if type(time) is tuple and time[1:]]
        undecided = Unsettled(*np.array(pairs, np.int64).T) if pairs else None
        stamps = column.times_of_plain(plain, rules.scale)
        return stamps._replace(ascending=stamps.ascending and not pairs), undecided
    stamps, carried = column.times(rules.scale), column.time_zone()
    try:
        local.check_carried(carried)
    except ValueError as reason:
        for row in np.flatnonzero(stamps.values != NO_TIME)[:1].tolist():
            raise refusal(row, reason) from None
    if carried or not local.zone:
        return stamps, None
    values, unsettled = local.instants(stamps.values, stamps.scale, times.holds_dates(dtype))
    for index in np.flatnonzero((unsettled.firsts == NO_TIME) | (not local.follows_order))[:1]:
        raise refusal(int(unsettled.rows[index]), local.why_unsettled(unsettled.firsts[index]))
    return (Stamps(values), unsettled) if len(unsettled.rows) else (stamps_of(values), None)


def has_naive_times(column: Column, stamps: Stamps) -> bool:
    """Whether any of the times that have been read from a column carries no zone."""
    if (dtype := column.numpy_type()) is not None:
        is_local = dtype.kind == "M" and not column.time_zone()
        telling = stamps.values[:1] if stamps.ascending else stamps.values
        return is_local and bool((telling != NO_TIME).any())
    timed = itertools.compress(column.values(), (stamps.values != NO_TIME).tolist())
    return any(map(times.is_naive, timed))


def foretold(
    stamps: Stamps, undecided: Unsettled | None, order: InputOrder, slots: Slots | None
) -> Stamps:
    """The times by which a frame is merged with others. Records with no key are skipped."""
    if undecided is None:
        return stamps
    counts = slice(None) if slots is None else slots[undecided.rows] != NO_KEY
    rows, firsts, seconds = (column[counts] for column in undecided)
    values = stamps.values.copy()
    values[rows] = list(map(order.choose, firsts.tolist(), seconds.tolist()))
    return stamps_of(values)


def second_instants(undecided: Unsettled | None, count: int) -> Ints | None:
    """A column for admission, with `NO_TIME` in the rows that are decided."""
    if undecided is None:
        return None
    seconds = np.full(count, NO_TIME)
    seconds[undecided.rows] = undecided.seconds
    return seconds
