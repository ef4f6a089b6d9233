"""Feeds a run's batches to its graph, counts what happens, and places errors in their files."""

import itertools
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tflo.errors import OutOfOrderError, TfloError
from tflo.files import sources
from tflo.files.errors import FileError
from tflo.files.inputs import Inputs
from tflo.files.run_inputs import RunInputs, RunRequest, whole
from tflo.files.sources import Batch
from tflo.files.writers.parquet_writer import joined
from tflo.graph import Graph
from tflo.lazy.cuts import Cut, cuts
from tflo.runner.job import Job

_ZONE_ARGUMENT = re.compile(r'(?:t\.timestamp )?\b(tz|ambiguous)="([^"]+)"')
"""An argument of `t.timestamp` in a graph's advice, for which the command has an option."""


@dataclass
class Tally:
    """The counts of one run so far."""

    expected: int | None = None
    records: int = 0
    """The records of all sources."""
    rows: int = 0
    keys: int = 0
    late: int = 0
    absent: Counter[str] = field(default_factory=Counter)
    """The absent results of all outputs, by reason. They are counted only for a watcher."""
    changes: dict[str, str] = field(default_factory=dict)
    """If another job saved the state, whether each output was kept, rebuilt, fresh or removed."""
    needs_history: bool = False
    """Whether the migration left anything for a history to warm."""


Watcher = Callable[[Tally], None]


class _Places:
    """Remembers the places of an input's records, from when they are read until they have run."""

    def __init__(self) -> None:
        self._waiting: deque[NDArray[np.int64]] = deque()

    def noting(self, batches: Iterator[Batch]) -> Iterator[pa.Table]:
        for table, places in batches:
            if len(places):
                self._waiting.append(places)
            yield table

    def take(self, count: int) -> NDArray[np.int64]:
        """The places of the next records, which are all in one batch."""
        if not count:
            return np.empty(0, np.int64)
        if len(places := self._waiting.popleft()) > count:
            self._waiting.appendleft(places[count:])
        return places[:count]


class Stepper:
    """Runs a graph over a run's inputs. `position` is that of the first main record."""

    def __init__(
        self,
        graph: Graph,
        job: Job,
        inputs: RunInputs,
        request: RunRequest,
        watch: Watcher | None,
        position: int,
    ) -> None:
        self._graph, self._inputs, self._request, self._watch = graph, inputs, request, watch
        self._reasons = [f"{name}_absent" for name in job.schema.outputs]
        self._position, self._late_before = position, graph.stats.late
        self._flushes = not (request.state or job.schema.row_for_row)
        self._queries: Batch | None = None
        self.tally = Tally(inputs.estimate() if watch else None)

    def results(self, batches: Mapping[str | None, Iterator[Batch]]) -> Iterator[pa.Table]:
        """The result, given the batches of each side source and, under None, of the main one."""
        places = {name: _Places() for name in batches}
        tables = {name: places[name].noting(each) for name, each in batches.items()}
        main = tables.pop(None)
        # The main source is read first, so that its keys' types hold for the other inputs.
        main = itertools.chain([next(main)], main)
        if asked := self._inputs.queries:
            self._queries = whole(asked.batches(), asked.schema.kept)
        at, inclusive = self._queries and self._queries.table, self._request.inclusive
        sides: Any = tables
        calls = cuts(self._graph, main, sides, at, inclusive=inclusive, live=True)
        steps = ((self._step(cut, places), cut) for cut in calls)
        if at is None:
            yield from (table for table, _ in steps)
            return
        answers, numbers = zip(*((table, cut.queries) for table, cut in steps), strict=True)
        result = joined(answers).take(np.concatenate(numbers).argsort())
        for start in range(0, max(len(result), 1), sources.BATCH_ROWS):
            yield result.slice(start, sources.BATCH_ROWS)

    def _step(self, cut: Cut, places: Mapping[str | None, _Places]) -> pa.Table:
        tally, request, inputs = self.tally, self._request, self._inputs
        pieces = dict([(None, cut.frame), *cut.sources.items()])
        taken = {name: places[name].take(len(piece)) for name, piece in pieces.items()}
        try:
            table: pa.Table = self._graph.run(
                cut.frame,
                sources=cut.sources,
                at=cut.at,
                inclusive=request.inclusive,
                keep=inputs.main.schema.kept or False,
                reasons=request.reasons or bool(self._watch),
                flush=cut.is_last and self._flushes,
            )
        except Exception as error:
            raise located(error, self._place(error, cut, taken), request.sort) from error
        stats = self._graph.stats
        self._position += len(cut.frame)
        tally.records += sum(map(len, pieces.values()))
        tally.rows += len(table)
        tally.keys, tally.late = stats.keys, stats.late - self._late_before
        if not self._watch:
            return table
        for title in self._reasons:
            for count in table[title].drop_null().value_counts().to_pylist():
                tally.absent[count["values"]] += count["counts"]
        self._watch(tally)
        return table if request.reasons else table.drop_columns(self._reasons)

    def _place(
        self, error: Exception, cut: Cut, taken: Mapping[str | None, NDArray[np.int64]]
    ) -> tuple[Inputs, int] | None:
        """The input and place of the record or query at fault, if it is in this cut."""
        position, source, row = (getattr(error, n, None) for n in ("position", "source", "row"))
        inputs: Inputs | None
        if isinstance(source, str) and source in taken:
            inputs, places = self._inputs.sources[source], taken[source]
        elif isinstance(position, int):
            inputs, places, row = self._inputs.main, taken[None], position - self._position
        elif self._queries:
            inputs, places = self._inputs.queries, self._queries.places[cut.queries]
        else:
            return None
        is_here = isinstance(row, int) and 0 <= row < len(places)
        return (inputs, int(places[row])) if inputs and is_here else None


def located(error: Exception, place: tuple[Inputs, int] | None, is_sorted: bool) -> FileError:
    """A graph's error as one that names the file and line at a place, if that is known."""
    text = str(error) if isinstance(error, TfloError) else f"{type(error).__name__}: {error}"
    position, field, key = (getattr(error, n, None) for n in ("position", "field", "key"))
    if place:
        problem = error.problem if isinstance(error, TfloError) else None
        text = f"{place[0].where(place[1])}: {problem or text}"
    if isinstance(error, TfloError):
        text = _ZONE_ARGUMENT.sub(r"--\1 \2", text)
    parts = [text, *getattr(error, "__notes__", ())]
    is_unsorted = isinstance(error, OutOfOrderError) and error.went_back and not is_sorted
    if is_unsorted and not getattr(error, "in_repeated_hour", False):
        parts.append("To sort the input, give --sort.")
    elif place and isinstance(error, OutOfOrderError) and not error.went_back:
        parts[-1] += place[0].advice(place[1])
    elif place and place[0].schema.records.time is None and "ISO 8601" in text:
        parts.append(
            'For other spellings, write t.timestamp("ts") and, if the date and the time are in '
            "two columns, give --time-from DATE,TIME with their names."
        )
    return FileError(" ".join(parts), position=position, field=field, key=key)
