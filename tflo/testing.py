"""Checks that a graph gives the same rows however it is fed."""

from __future__ import annotations

import asyncio
import enum
import functools
import importlib
import importlib.util
import itertools
import math
import random
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from tflo.absent import Absent
from tflo.errors import FieldError
from tflo.options import GraphOptions
from tflo.rows import Row, Tick
from tflo.streams.stream import stream

if TYPE_CHECKING:  # Importing this module does not load numba.
    from tflo.graph import Build, Graph

_Feed = Callable[["Graph", int, int], list[Any]]
"""Feeds the records from one position up to another to a graph, and returns the rows."""
_Cells = dict[str, Any]
_LIBRARIES = {"NumPy": "numpy", "Polars": "polars", "pandas": "pandas", "PyArrow": "pyarrow"}
_MOST_CUTS = 12
_ROUNDS = 3
_TIMES = datetime | np.datetime64 | timedelta | np.timedelta64


def check(
    build: Build, records: Iterable[Any], *, seed: int = 0, **options: Unpack[GraphOptions]
) -> None:
    """Raise AssertionError unless every way to feed a graph gives the rows that `push` gives.

    It tries a list, an iterator, an async iterator, each installed frame library that can hold the
    records, several thread counts, and random cuts with and without a snapshot at each. `records`
    may include ticks, `seed` chooses the cuts, and the options are those of `tflo.compile`.

    >>> check(lambda t: t.prop("x").mean(2), [{"id": n % 2, "x": n} for n in range(9)], key="id")
    """
    __tracebackhide__ = True
    comparison = _Comparison(build, list(records), options)
    for name, run in comparison.runs(random.Random(seed)):
        try:
            rows = run()
        except Exception as error:
            raise AssertionError(f"{name} raised {error!r}, and push did not.") from error
        if difference := comparison.difference(rows):
            raise AssertionError(f"{name} differs from push {difference}")


class _Comparison:
    """Compares each way of feeding some records to a graph with the rows that `push` gives."""

    def __init__(self, build: Build, records: list[Any], options: GraphOptions) -> None:
        self._build, self._records, self._options = build, records, options
        graph = self._compile()
        self._plan = graph._machine.plan
        graph.fingerprint()  # If the graph cannot be snapshotted, this raises the reason.
        self._expected = self._push(graph, 0, len(records)) + graph.flush()
        self._options = {**options, "on_late": None}

    def runs(self, chance: random.Random) -> Iterator[tuple[str, Callable[[], list[Any]]]]:
        """Yield each way of feeding the records: its name, and a function that returns its rows."""
        records, in_parts = self._records, self._in_parts
        yield "A list", lambda: list(self._streamed(records))
        yield "An iterator", lambda: list(self._streamed(iter(records)))
        yield "An async iterator", lambda: _collect(self._streamed(_as_async(records)))
        frames = dict(self._frame_feeds())
        for name, feed in frames.items():
            for threads in (1, 2, 5):
                run = functools.partial(in_parts, [feed], [], threads=threads)
                yield f"A {name} frame with threads={threads}", run
        feeds: dict[str, _Feed] = {"push": self._push, "through": self._through, **frames}
        for restore in [False, True] * _ROUNDS:
            count = chance.randint(1, _MOST_CUTS)
            cuts = sorted(chance.choices(range(len(records) + 1), k=count))
            names = chance.choices(list(feeds), k=count + 1)
            what = "A snapshot and restore" if restore else "A cut"
            run = functools.partial(in_parts, [feeds[name] for name in names], cuts, restore)
            yield f"{what} before each of the records {cuts}, feeding by {', '.join(names)},", run

    def difference(self, rows: list[Any]) -> str | None:
        """Describe the first row that differs from the expected rows, if there is one."""
        for n, (expected, got) in enumerate(itertools.zip_longest(self._expected, rows)):
            if expected is None or got is None or not self._matches(expected, got):
                return f"at row {n}:\n  push: {expected or 'no row'}\n  this: {got or 'no row'}"
        return None

    def _compile(self, threads: int | None = None) -> Graph:
        from tflo.graph import Graph, describe

        options: GraphOptions = {**self._options, "threads": threads} if threads else self._options
        return Graph(describe(self._build, options))

    def _streamed(self, source: Any) -> Any:
        return stream(source)._whole(self._build, self._options, bare=False)

    def _push(self, graph: Graph, start: int, stop: int) -> list[Any]:
        return [row for record in self._records[start:stop] for row in graph.push(record)]

    def _through(self, graph: Graph, start: int, stop: int) -> list[Any]:
        return list(stream(self._records[start:stop]).through(graph))

    def _in_parts(
        self, feeds: list[_Feed], cuts: list[int], restore: bool = False, threads: int | None = None
    ) -> list[Any]:
        graph, rows = self._compile(threads), []
        for feed, start, stop in zip(feeds, [0, *cuts], [*cuts, len(self._records)], strict=True):
            rows += feed(graph, start, stop)
            if restore:
                data, graph = graph.snapshot(), self._compile(threads)
                graph.restore(data)
        return rows + graph.flush()

    def _frame_feeds(self) -> Iterator[tuple[str, _Feed]]:
        """A feed for each installed library that can hold what the graph reads."""
        proper = [record for record in self._records if not isinstance(record, Tick)]
        if not proper:
            return
        from tflo.adapters.record_store import record_of

        # A tick's place is filled with a copy of a record, so that positions stay the same.
        rows = [vars(record_of(proper[0] if isinstance(r, Tick) else r)) for r in self._records]
        names = dict.fromkeys(name for row in rows for name in row if isinstance(name, str))
        columns = {name: [row.get(name) for row in rows] for name in names}
        for name, module in _LIBRARIES.items():
            if importlib.util.find_spec(module) is None:
                continue
            frame, complete = _frame(module, columns)
            feed = functools.partial(self._run, frame)
            if not (complete and all(isinstance(record, Mapping) for record in proper)):
                try:
                    feed(self._compile(), 0, len(rows))
                except (FieldError, AttributeError, KeyError):  # The frame lacks a needed field.
                    continue
            yield name, feed

    def _run(self, frame: Any, graph: Graph, start: int, stop: int) -> list[Any]:
        rows: list[Any] = []
        ticks = [n for n in range(start, stop) if isinstance(self._records[n], Tick)]
        for first, end in zip([start, *(n + 1 for n in ticks)], [*ticks, stop], strict=True):
            columns = _columns(graph.run(_slice(frame, first, end), reasons=True))
            cells = zip(*columns.values(), strict=True)
            rows += [dict(zip(columns, row, strict=True)) for row in cells]
            rows += self._push(graph, end, min(end + 1, stop))
        return rows

    def _matches(self, expected: Row, got: Row | _Cells) -> bool:
        if isinstance(got, Row):
            return _same(expected.key, got.key) and _exact(expected[1:]) == _exact(got[1:])
        plan, wanted = self._plan, _cells(expected.value)
        titles = list(plan.key_titles)
        if expected.key is not None:
            parts = expected.key if plan.key_is_list else [expected.key]
            wanted.update(zip(titles, parts, strict=True))
            titles = []
        if plan.timestamp:
            wanted[plan.timestamp.title] = expected.ts
        given = {name for name, cell in wanted.items() if cell is not None}
        return given <= set(got) and all(
            _same(wanted.get(name), cell) for name, cell in got.items() if name not in titles
        )


async def _as_async(records: list[Any]) -> AsyncIterator[Any]:
    for record in records:
        yield record


def _collect(rows: AsyncIterator[Row]) -> list[Row]:
    """Drain async rows in another thread, since this one may be running an event loop."""

    async def drain() -> list[Row]:
        return [row async for row in rows]

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, drain()).result()


def _frame(module: str, columns: dict[str, list[Any]]) -> tuple[Any, bool]:
    """A frame of the columns that a library holds unchanged, and whether that is all of them."""
    library = importlib.import_module(module)
    make: Any = getattr(library, "table" if module == "pyarrow" else "DataFrame", dict)
    kept = {}
    for name, values in columns.items():
        kinds = set(map(type, values))
        try:
            if module == "numpy":
                plain = kinds in ({int}, {float}, {bool})
                column = np.array(values) if plain else np.fromiter(values, object)
            elif module == "polars":
                column = library.Series(values, strict=False)
            else:
                column = library.array(values) if module == "pyarrow" else library.Series(values)
            [back] = _columns(make({name: column})).values()
            if all(map(_unchanged, values, back)):
                kept[name] = column
        except Exception:  # Each library refuses a mixed column in its own way.
            continue
    return make(kept), len(kept) == len(columns)


def _unchanged(value: Any, cell: Any) -> bool:
    return cell is None if _is_null(value) else bool(value == cell)


def _slice(frame: Any, start: int, stop: int) -> Any:
    if isinstance(frame, dict):
        return {name: column[start:stop] for name, column in frame.items()}
    return getattr(frame, "iloc", frame)[start:stop]


def _columns(frame: Any) -> dict[str, list[Any]]:
    """Each column as a list, with None for null."""
    if hasattr(frame, "to_pydict"):
        columns = frame.to_pydict()
    elif hasattr(frame, "get_columns"):
        columns = frame.to_dict(as_series=False)
    else:
        columns = {name: list(column) for name, column in frame.items()}
    return {name: [None if _is_null(v) else v for v in cells] for name, cells in columns.items()}


def _is_null(value: Any) -> bool:
    if isinstance(value, float | np.floating | datetime | np.datetime64 | np.timedelta64):
        return bool(value != value)
    return value is None or type(value).__name__ == "NAType"


def _cells(value: Any) -> _Cells:
    """Spread a row's value over the columns that a result frame has for it."""
    if isinstance(value, dict):
        outputs = value
    elif hasattr(value, "_asdict"):
        outputs = value._asdict()
    elif isinstance(value, tuple):
        outputs = {f"value_{n}": item for n, item in enumerate(value)}
    else:
        outputs = {"value": value}
    cells: _Cells = {}
    for name, output in outputs.items():
        if hasattr(output, "_asdict"):
            cells |= {f"{name}_{field}": cell for field, cell in _cells(output).items()}
        elif isinstance(output, Absent):
            cells[f"{name}_absent"] = output.name
        else:
            cells[name] = output.name if isinstance(output, enum.Enum) else output
    return cells


def _exact(value: Any) -> Any:
    """A value in a form whose equality tells 0.0 from -0.0, and 1.0 from True."""
    if isinstance(value, dict):
        return {name: _exact(item) for name, item in value.items()}
    if isinstance(value, tuple):
        return [_exact(item) for item in value]
    if _is_null(value):
        return None
    if isinstance(value, _TIMES):
        return _microseconds(value), getattr(value, "nanosecond", 0)
    return repr(value.item() if isinstance(value, np.generic) else value)


def _microseconds(time: Any) -> int:
    """A time or a duration in the finest unit that every library's Python values have."""
    if isinstance(time, np.datetime64 | np.timedelta64):
        return int(time.astype(f"{time.dtype.kind}8[us]").astype(np.int64))
    if isinstance(time, datetime):
        time = time - datetime(1970, 1, 1, tzinfo=UTC if time.tzinfo else None)
    return int(time // timedelta(microseconds=1))


def _same(value: Any, cell: Any) -> bool:
    """Whether a frame's cell equals a row's value, as nearly as the column's type allows."""
    if _is_null(value) or cell is None:
        return _is_null(value) and cell is None
    if isinstance(value, _TIMES) and isinstance(cell, _TIMES):
        return _microseconds(value) == _microseconds(cell)
    if isinstance(cell, float) and isinstance(value, int | float):
        return float(value) == cell and math.copysign(1, value) == math.copysign(1, cell)
    if isinstance(cell, dict):  # Arrow holds a tuple as a struct, and mixed types as text.
        cell = tuple(cell.values())
    return bool(value == cell) or (isinstance(cell, str) and str(value) == cell)
