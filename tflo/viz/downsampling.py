"""Cuts millions of rows down to what a chart can show, in time that grows with the rows."""

from typing import Any, NamedTuple

import numpy as np

from tflo.native.arrays import Floats, Ints


class Grid(NamedTuple):
    """Equal slices of a stretch of time."""

    first: float
    last: float
    slices: int

    def slice_of(self, times: Floats) -> Ints:
        """The slice that each time is in."""
        scale = self.slices / ((self.last - self.first) or 1)
        return np.clip((times - self.first) * scale, 0, self.slices - 1).astype(np.int64)


def bounds(cells: Ints, size: int, lows: Floats, highs: Floats) -> tuple[Floats, Floats]:
    """Each cell's least low and greatest high, which are infinite if it has none."""
    low, high = np.full(size, np.inf), np.full(size, -np.inf)
    np.minimum.at(low, cells, lows)
    np.maximum.at(high, cells, highs)
    return low, high


def extremes(cells: Ints, size: int, values: Floats) -> Ints:
    """The rows of each cell's least and greatest value, in order, so that no spike is lost."""
    rows = np.full((2, size), -1)
    for chosen, bound in zip(rows, bounds(cells, size, values, values), strict=True):
        at = np.flatnonzero(values == bound[cells])
        chosen[cells[at]] = at
    return np.unique(rows[rows >= 0])


def merged(
    groups: Ints, starts: Floats, ends: Floats, grid: Grid
) -> list[tuple[int, float, float, int]]:
    """Merge each group's spans that start in one slice. Each is (group, start, end, count)."""
    cells = groups * grid.slices + grid.slice_of(starts)
    size = (groups.max(initial=0) + 1) * grid.slices
    first, last = bounds(cells, size, starts, ends)
    counts = np.bincount(cells, minlength=size)
    used = np.flatnonzero(counts)
    columns: list[Any] = [used // grid.slices, first[used], last[used], counts[used]]
    return list(zip(*(column.tolist() for column in columns), strict=True))


def stretches(
    groups: Ints, times: Floats, absent: Any, grid: Grid, lanes: Ints, kinds: int
) -> list[tuple[int, float, float, int]]:
    """`merged` for absent rows, joining slices unless a row of another sort lies between them.

    A group is `lane * kinds + reason`. `lanes` and `times` cover all rows that ticked.
    """
    spans: list[tuple[int, float, float, int]] = []
    own = {lane: np.sort(times[lanes == lane]) for lane in np.unique(groups // kinds).tolist()}
    for group, start, end, count in merged(groups, times[absent], times[absent], grid):
        if spans and spans[-1][0] == group:
            _, first, last, more = spans[-1]
            ticks = own[group // kinds]
            if ticks.searchsorted(start) <= ticks.searchsorted(last, "right"):
                spans[-1] = group, first, end, more + count
                continue
        spans.append((group, start, end, count))
    return spans
