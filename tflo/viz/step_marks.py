"""Finds the rows that the steps of matches took, for a plot to mark on its lines.

A match holds positions in the graph's input, and those are not always row numbers: timers add rows
to a result, and the user may have filtered or sorted it. So each guess at a match's rows is checked
against its key, start and end, and a match for which none fits is left unmarked.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tflo.native.arrays import Floats, Ints
from tflo.viz.match_columns import NO_RECORD
from tflo.viz.result_columns import PlotOutput, ResultColumns


class TakenRecords:
    """The records of a pattern's matches, as parallel arrays by match and then by position."""

    def __init__(
        self, result: ResultColumns, output: PlotOutput, keys: Ints, times: Floats, wanted: Any
    ) -> None:
        """`keys` and `times` are each row's, and `wanted` is the mask of the rows to consider."""
        self._keys, self._times = keys, times
        owners, steps, positions = result.taken(output)
        on_timer = np.unique(owners[positions == NO_RECORD])
        kept = np.flatnonzero(wanted[owners] & (positions != NO_RECORD))
        same_list = (np.diff(owners[kept]) == 0) & (np.diff(steps[kept]) == 0)
        self._was_reordered = bool((np.diff(positions[kept])[same_list] < 0).any())
        kept = kept[np.lexsort((positions[kept], owners[kept]))]
        self.steps, self._positions = steps[kept], positions[kept]
        rows, self._firsts, self._sizes = np.unique(
            owners[kept], return_index=True, return_counts=True
        )
        self.only_on_timers = len(np.setdiff1d(on_timer[wanted[on_timer]], rows))
        """How many matches took no record at all, such as those of bars."""
        self._key, self._has_timer = keys[rows], np.isin(rows, on_timer)
        self._bounds = [result.numbers(name)[rows] for name in (output.start, output.end) if name]

    def _each(self, values: Any) -> Any:
        """A value of each match, for each of its records."""
        return np.repeat(values, self._sizes)

    def _fitting(self, records: Ints, indexes: Ints) -> tuple[Ints, Any]:
        """The rows at some indexes into `records`, and the mask of the matches that they fit."""
        rows = records.take(indexes, mode="clip")
        fits = (indexes >= 0) & (indexes < len(records))
        fits &= self._keys[rows] == self._each(self._key)
        fits = np.logical_and.reduceat(fits, self._firsts)
        if self._bounds:
            (start, end), times = self._bounds, self._times[rows]
            first, last = (f.reduceat(times, self._firsts) for f in (np.minimum, np.maximum))
            inside = self._has_timer & (first >= start) & (last <= end)
            fits &= inside | (first == start) & (last == end)
        return rows, fits

    def rows_among(self, candidates: list[Ints], is_input: bool) -> tuple[Ints, int]:
        """Each record's row or -1, and how many matches were not found.

        Each candidate is rows that may stand for the input's records. Unless they are the input
        itself, they are in the order in which the graph took them.
        """
        rows, found = np.full(len(self.steps), -1), np.zeros(len(self._sizes), bool)
        if len(found) and (is_input or not self._was_reordered):
            for guess, fits in self._guesses([each for each in candidates if len(each)]):
                rows, found = np.where(self._each(fits & ~found), guess, rows), found | fits
                if found.all():
                    break
        return rows, int(np.count_nonzero(~found))

    def _guesses(self, candidates: list[Ints]) -> Iterator[tuple[Ints, Any]]:
        """Rows for all records and the mask of the matches that they fit, the surest first."""
        lasts = self._positions[self._firsts + self._sizes - 1]
        for records in candidates:
            rows, fits = self._fitting(records, self._positions)
            # Once the numbering is off, it can fit only by chance.
            yield rows, fits & (lasts < lasts[~fits].min(initial=np.iinfo(np.int64).max))
            if self._bounds and not self._was_reordered:
                yield from self._by_time(records)

    def _by_time(self, records: Ints) -> list[tuple[Ints, Any]]:
        """Two guesses that go from the key's one row at the match's start to its one at the end."""
        # Complex numbers sort by their real part and then by the other.
        places = self._keys[records] + 1j * self._times[records]
        order = np.argsort(places, kind="stable")
        places, (start, end) = places[order], (self._key + 1j * bound for bound in self._bounds)
        first = places.searchsorted(start)
        # The rows of other records are still between those of the match.
        offsets = self._positions - self._each(self._positions[self._firsts])
        spaced, fit = self._fitting(records, self._each(order.take(first, mode="clip")) + offsets)
        for bound in (start, end):
            fit &= places.searchsorted(bound, "right") == places.searchsorted(bound) + 1
        # The match took all of the key's rows from its start to its end, and no times tie.
        ranks = np.arange(len(offsets)) + self._each(first - self._firsts)
        dense, fills = self._fitting(records[order], ranks)
        fills &= (places.searchsorted(end, "right") == first + self._sizes) & ~self._has_timer
        is_tied = np.append(places[1:] == places[:-1], False).take(ranks, mode="clip")
        return [
            (spaced, fit & ~self._has_timer),
            (dense, fills & ~np.logical_or.reduceat(is_tied, self._firsts)),
        ]
