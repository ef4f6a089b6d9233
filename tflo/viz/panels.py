"""Chooses the rows of each panel of a plot: few enough to draw, with notes on the rest."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tflo.native.arrays import Ints
from tflo.viz import downsampling
from tflo.viz.result_columns import CodedColumn, PlotOutput, ResultColumns
from tflo.viz.step_marks import TakenRecords
from tflo.viz.svg import clipped, printable

MOST_ROWS = 4000
"""The most rows in one panel. Altair refuses more than 5,000."""
DEFAULT_KEYS, MOST_KEYS = 5, 10
_MOST_SLICES, _FINE_SLICES, _MOST_LABELS = 400, 20_000, 8

Rows = list[dict[str, Any]]


def text_of(value: object, most: int = 40) -> str:
    """A key, a label or a name as a chart shows it.

    Altair writes a chart into a script element as it is, so an invisible joiner breaks up tags.
    """
    parts = value if isinstance(value, tuple) else [value]
    text = clipped(printable(", ".join(map(str, parts))), most)
    return re.sub("<(?=[/!a-zA-Z])", "<\u2060", text)


def distinct(names: Iterable[str]) -> list[str]:
    """The names, numbered if some look alike, as those of 7 and "7" do."""
    names = list(names)
    if len(set(names)) == len(names):
        return names
    return [f"{name} ({n})" for n, name in enumerate(names, 1)]


def _rank(key: object) -> tuple[int, str]:
    return (key, "") if isinstance(key, int) else (0, text_of(key))


def _keys(result: ResultColumns) -> tuple[Ints, list[CodedColumn], Ints]:
    """Each row's key as a number or -1, the key's columns, and a row of each key."""
    parts, codes = [result.labels(name) for name in result.keys], np.zeros(result.length, np.int64)
    for index, part in enumerate(parts):
        missing = (codes < 0) | (part.codes < 0)
        codes = codes * len(part.names) + part.codes
        codes = np.where(missing, -1, np.unique(codes, return_inverse=True)[1] if index else codes)
    examples = np.zeros(codes.max(initial=0) + 2, np.int64)
    examples[codes] = np.arange(len(codes))
    return codes, parts, examples


class Panels:
    """Gives each panel's rows. Each chosen key has a lane, and all other keys share one more."""

    def __init__(
        self, result: ResultColumns, outputs: list[PlotOutput], keys: int | Sequence[Any]
    ) -> None:
        self._result = result
        self.notes: dict[str, None] = {}
        """The sentences of the subtitle, in order. They say what was reduced or left out."""
        self._times = result.times()
        self._choose(keys)
        self._usable = (self._lanes >= 0) & np.isfinite(self._times)
        if lost := self._keyless + np.count_nonzero((self._lanes >= 0) & ~self._usable):
            self._note(f"Left out for having no key or time: {lost:,} of the rows.")
        starts = [result.numbers(output.start) for output in outputs if output.start]
        every = np.concatenate([self._times[self._usable], *(s[s == s] for s in starts)])
        self.first = float(every.min()) if len(every) else 0.0
        self.last = float(every.max()) if len(every) else 1.0
        self._patterns = [output for output in outputs if output.steps]
        self._taken: dict[bool, tuple[Ints, Ints]] = {}
        self.steps = distinct(
            text_of(f"{pattern.name}: {step}" if len(self._patterns) > 1 else step)
            for pattern in self._patterns
            for step in pattern.steps
        )
        """The legend of the steps that are marked on lines."""

    def _note(self, text: str) -> None:
        self.notes[text] = None

    def _choose(self, wanted: int | Sequence[Any]) -> None:
        codes, parts, examples = _keys(self._result)

        def key_of(code: int) -> Any:
            key = tuple(part.names[part.codes[examples[code]]] for part in parts)
            return key[0] if len(key) == 1 else key

        sizes = np.bincount(codes + 1, minlength=len(examples))[1:]
        if isinstance(wanted, int):
            chosen = np.argsort(-sizes, kind="stable")[:wanted]
            chosen = np.array(
                sorted(chosen[sizes[chosen] > 0], key=lambda n: _rank(key_of(n))), int
            )
        else:
            known = {key_of(code): code for code in np.flatnonzero(sizes).tolist()}
            if unknown := [key for key in wanted if key not in known]:
                raise ValueError(f"The result has no key {unknown[0]!r}. It has {list(known)[:5]}.")
            chosen = np.array([known[key] for key in dict.fromkeys(wanted)], np.int64)
        self.names = distinct(text_of(key_of(code)) if parts else "all" for code in chosen)
        self.shown, total = len(chosen), int(np.count_nonzero(sizes))
        lanes = np.full(len(examples), self.shown if isinstance(wanted, int) else -1)
        lanes[chosen], lanes[-1] = np.arange(self.shown), -1
        self._lanes = lanes[codes]
        if total > self.shown and isinstance(wanted, int):
            self.names.append(f"{total - self.shown:,} other" + "s" * (total - self.shown > 1))
            self._note(
                f"The {self.shown} of {total:,} keys with the most rows are apart, and the others "
                "are together. Choose with keys=[...]."
            )
        elif total > self.shown:
            self._note(f"{self.shown} of {total:,} keys are shown.")
        self._keyless = int(np.count_nonzero(codes < 0))

    def _grid(self, series: int) -> downsampling.Grid:
        count = min(MOST_ROWS // max(series, 1) or 1, _MOST_SLICES)
        return downsampling.Grid(self.first, self.last, count)

    def line(self, output: PlotOutput) -> Rows:
        """The points of each key's line. A point with no value is a break in the line."""
        assert output.value
        values, grid = self._result.numbers(output.value), self._grid(2 * self.shown)
        own = self._usable & (self._lanes < self.shown)
        rows = np.flatnonzero(own & np.isfinite(values))
        breaks = np.flatnonzero(own & self._result.breaks(output))
        if len(rows) + len(breaks) > MOST_ROWS:
            self._note("Lines keep the lowest and highest value in each slice of time.")
            size = self.shown * grid.slices
            cells, gaps = (
                self._lanes[r] * grid.slices + grid.slice_of(self._times[r]) for r in (rows, breaks)
            )
            empty = np.full(size, -1)
            empty[gaps] = breaks
            empty[cells] = -1
            rows, breaks = rows[downsampling.extremes(cells, size, values[rows])], empty[empty >= 0]
        return [
            {
                "key": self.names[self._lanes[row]],
                "time": float(self._times[row]),
                "value": float(values[row]) if np.isfinite(values[row]) else None,
            }
            for row in np.union1d(rows, breaks).tolist()
        ]

    def _taken_rows(self, line: PlotOutput) -> tuple[Ints, Ints]:
        """The rows of a line that matches took, and their steps as indexes into `steps`."""
        records, is_input = self._result.records(line)
        if is_input not in self._taken:
            rows, steps, before = [], [], 0
            wanted = self._usable & (self._lanes < self.shown)
            for pattern in self._patterns:
                taken = TakenRecords(self._result, pattern, self._lanes, self._times, wanted)
                found, lost = taken.rows_among(records, is_input)
                rows.append(found[found >= 0])
                steps.append(taken.steps[found >= 0] + before)
                before += len(pattern.steps)
                if taken.only_on_timers:
                    self._note(
                        f"The steps of {text_of(pattern.name)} are on timers, which have no "
                        "positions. To mark them, match on a frame of the bars."
                    )
                if lost:
                    self._note(
                        f"The steps of {lost:,} of the matches of {text_of(pattern.name)} are not "
                        "marked, as their rows were not found. Give the whole input as frame=."
                    )
            self._taken[is_input] = np.concatenate(rows), np.concatenate(steps)
        return self._taken[is_input]

    def taken(self, line: PlotOutput) -> Rows:
        """The points of a line that the steps of matches took."""
        if not (self._patterns and line.value and line.is_on_records):
            return []
        (rows, steps), values = self._taken_rows(line), self._result.numbers(line.value)
        pairs = np.unique((rows * len(self.steps) + steps)[np.isfinite(values[rows])])
        rows, steps = np.divmod(pairs, len(self.steps))
        if len(rows) > MOST_ROWS:
            self._note("A step's marks keep the lowest and highest value in each slice of time.")
            series = self.shown * len(self.steps)
            grid, groups = self._grid(2 * series), self._lanes[rows] * len(self.steps) + steps
            cells = groups * grid.slices + grid.slice_of(self._times[rows])
            kept = downsampling.extremes(cells, series * grid.slices, values[rows])
            rows, steps = rows[kept], steps[kept]
        return [
            {
                "key": self.names[self._lanes[row]],
                "step": self.steps[step],
                "time": float(self._times[row]),
                "value": float(values[row]),
            }
            for row, step in zip(rows.tolist(), steps.tolist(), strict=True)
        ]

    def band(self, output: PlotOutput) -> Rows:
        """The least and greatest value of the keys that have no line, in each slice."""
        assert output.value
        values, grid = self._result.numbers(output.value), self._grid(1)
        rows = np.flatnonzero(self._usable & (self._lanes == self.shown) & np.isfinite(values))
        cells, width = grid.slice_of(self._times[rows]), (grid.last - grid.first) / grid.slices
        low, high = downsampling.bounds(cells, grid.slices, values[rows], values[rows])
        return [
            {
                "time": float(grid.first + n * width),
                "end": float(grid.first + (n + 1) * width),
                "value": float(low[n]),
                "high": float(high[n]),
            }
            for n in np.flatnonzero(low <= high).tolist()
        ]

    def marks(self, output: PlotOutput) -> Rows:
        """Events, and the spans of windows, pulses and matches."""
        assert output.mark
        result = self._result
        rows = np.flatnonzero(self._usable & result.marked(output))
        kinds, labels = np.zeros(len(rows), np.int64), [text_of(output.name)]
        if output.label:
            kinds, labels = self._commonest(result.labels(output.label), rows)
        starts, ends = (
            (result.numbers(name) if name else self._times)[rows]
            for name in (output.start, output.end)
        )
        groups = self._lanes[rows] * len(labels) + kinds
        if len(rows) <= MOST_ROWS:
            spans = zip(
                groups.tolist(), starts.tolist(), ends.tolist(), [1] * len(rows), strict=True
            )
            return self._spans(list(spans), labels)
        self._note("Marks that are close are merged, and their tooltip counts them.")
        grid = self._grid(int(np.count_nonzero(np.bincount(groups))))
        return self._spans(downsampling.merged(groups, starts, ends, grid), labels)

    def absences(self, output: PlotOutput) -> Rows:
        """The stretches in which an output is absent, by reason."""
        assert output.reasons
        reasons = self._result.labels(output.reasons)
        absent = self._usable & (reasons.codes >= 0)
        if not absent.any():
            return []
        ticked = absent | self._usable & self._result.present(output.value or output.mark or "")
        kinds, labels = self._commonest(reasons, np.flatnonzero(absent))
        groups = self._lanes[absent] * len(labels) + kinds
        grid = self._grid(int(np.count_nonzero(np.bincount(groups))))
        if len(groups) <= MOST_ROWS:
            grid = grid._replace(slices=_FINE_SLICES)
        else:
            self._note("Absences that are close are merged.")
        times, lanes = self._times[ticked], self._lanes[ticked]
        spans = downsampling.stretches(groups, times, absent[ticked], grid, lanes, len(labels))
        return self._spans(spans, labels)

    def _commonest(self, labels: CodedColumn, rows: Ints) -> tuple[Ints, list[str]]:
        """The rows' labels as indexes into a short list, whose last entry stands for rare ones."""
        counts = np.bincount(labels.codes[rows], minlength=1)
        kept = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _MOST_LABELS)]
        indexes = np.full(len(counts), len(kept))
        indexes[kept] = np.arange(len(kept))
        return indexes[labels.codes[rows]], [*(text_of(labels.names[n]) for n in kept), "(other)"]

    def _spans(self, spans: list[tuple[int, float, float, int]], labels: list[str]) -> Rows:
        return [
            {
                "key": self.names[group // len(labels)],
                "label": labels[group % len(labels)],
                "time": start,
                "end": end,
                "rows": count,
            }
            for group, start, end, count in spans
        ]
