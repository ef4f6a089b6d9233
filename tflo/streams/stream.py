"""`tflo.stream`: graphs over lists, iterators and async iterators.

The engine is imported only when it is needed, so that an event loop never waits for numba.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    Callable,
    Generator,
    Iterable,
    Mapping,
    Sequence,
)
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar, Unpack, overload

from tflo.durations import Duration, nanoseconds
from tflo.options import Getter, GraphOptions, Key, OutOfOrderPolicy, RunOptions
from tflo.rows import END, Row, drained
from tflo.streams import batcher

if TYPE_CHECKING:
    from tflo.graph import Build, Graph
    from tflo.plan.node import Expression
    from tflo.plan.plan import Plan

Source = TypeVar("Source", covariant=True)
Given = TypeVar("Given")
Sources = Mapping[str, Iterable[Any] | AsyncIterable[Any]]
_CHUNK = 512
_IDLE = "1s"


class Stream(Generic[Source]):
    """A source of records. Its methods are lazy, and are async if the source is."""

    def __init__(self, source: Source) -> None:
        if not is_source(source):
            raise TypeError(
                f"stream needs an iterable of records, but got a {type(source).__name__}. "
                "Give one record to graph.push, and a frame to graph.run."
            )
        self._source: Any = source

    @overload
    def tflo(
        self: Stream[AsyncIterable[Any]],
        build: Build,
        *,
        sources: Sources | None = None,
        idle: Duration | None = _IDLE,
        **options: Unpack[GraphOptions],
    ) -> AsyncGenerator[Any, None]: ...
    @overload
    def tflo(  # type: ignore[overload-overlap]
        self: Stream[Iterable[Any]],
        build: Build,
        *,
        sources: Mapping[str, Iterable[Any]] | None = None,
        idle: Duration | None = _IDLE,
        **options: Unpack[GraphOptions],
    ) -> Generator[Any, None, None]: ...
    @overload
    def tflo(
        self: Stream[Iterable[Any]],
        build: Build,
        *,
        sources: Sources,
        idle: Duration | None = _IDLE,
        **options: Unpack[GraphOptions],
    ) -> AsyncGenerator[Any, None]: ...
    def tflo(
        self,
        build: Build,
        *,
        sources: Sources | None = None,
        idle: Duration | None = _IDLE,
        **options: Unpack[GraphOptions],
    ) -> Any:
        """Yield what `build` returns, filled in, for each row.

        `sources` and `idle` are as for `through`, and the other options are `compile`'s.
        """
        return self._whole(build, options, bare=True, sources=sources, idle=idle)

    @overload
    def tflo_keyed(
        self: Stream[AsyncIterable[Any]],
        key: Key,
        policy: OutOfOrderPolicy,
        build: Build,
        *,
        sources: Sources | None = None,
        idle: Duration | None = _IDLE,
        **options: Unpack[RunOptions],
    ) -> AsyncGenerator[Row, None]: ...
    @overload
    def tflo_keyed(  # type: ignore[overload-overlap]
        self: Stream[Iterable[Any]],
        key: Key,
        policy: OutOfOrderPolicy,
        build: Build,
        *,
        sources: Mapping[str, Iterable[Any]] | None = None,
        idle: Duration | None = _IDLE,
        **options: Unpack[RunOptions],
    ) -> Generator[Row, None, None]: ...
    @overload
    def tflo_keyed(
        self: Stream[Iterable[Any]],
        key: Key,
        policy: OutOfOrderPolicy,
        build: Build,
        *,
        sources: Sources,
        idle: Duration | None = _IDLE,
        **options: Unpack[RunOptions],
    ) -> AsyncGenerator[Row, None]: ...
    def tflo_keyed(
        self,
        key: Key,
        policy: OutOfOrderPolicy,
        build: Build,
        *,
        sources: Sources | None = None,
        idle: Duration | None = _IDLE,
        **options: Unpack[RunOptions],
    ) -> Any:
        """Yield a `Row` for each result, keeping state for each key."""
        keyed: GraphOptions = {"key": key, "policy": policy, **options}
        return self._whole(build, keyed, bare=False, sources=sources, idle=idle)

    @overload
    def through(
        self: Stream[AsyncIterable[Any]],
        graph: Graph,
        sources: Sources | None = None,
        *,
        idle: Duration | None = _IDLE,
    ) -> AsyncGenerator[Row, None]: ...
    @overload
    def through(  # type: ignore[overload-overlap]
        self: Stream[Iterable[Any]],
        graph: Graph,
        sources: Mapping[str, Iterable[Any]] | None = None,
        *,
        idle: Duration | None = _IDLE,
    ) -> Generator[Row, None, None]: ...
    @overload
    def through(
        self: Stream[Iterable[Any]],
        graph: Graph,
        sources: Sources,
        *,
        idle: Duration | None = _IDLE,
    ) -> AsyncGenerator[Row, None]: ...
    def through(
        self, graph: Graph, sources: Sources | None = None, *, idle: Duration | None = _IDLE
    ) -> Any:
        """Yield a `Row` for each result, going on from a graph's state. Nothing is flushed.

        No record is read ahead, so a snapshot taken between two rows is exact. After an error that
        a record caused, the source is still open, and another call goes on with it.

        `sources` has the records of side sources and tables by name. The result is async if any
        source is, and ends when all have. They are merged by time, so each one's next record is
        read early. It waits in the graph and its snapshots, and a later call takes it first.

        Main records wait for a quiet async side source until it has been quiet for `idle`, or with
        None for ever. If it then sends a record from before theirs, that is late and goes by the
        policy. A source that sends `Tick`s, as a `heartbeat` does, is always waited for.
        """
        if not hasattr(graph, "_pending"):
            raise TypeError(f"through needs a graph from tflo.compile, but got {graph!r}.")
        sides = _Sides.of(sources, idle)
        sides.check_names(graph._machine.plan)
        rows = _async_rows if sides.any_async(self._source) else _rows
        return rows(self._source, sides, lambda: graph, bare=False, flush=False)

    @overload
    def match_pattern(
        self: Stream[AsyncIterable[Any]], pattern: Expression, **options: Unpack[GraphOptions]
    ) -> AsyncGenerator[Any, None]: ...
    @overload
    def match_pattern(
        self: Stream[Iterable[Any]], pattern: Expression, **options: Unpack[GraphOptions]
    ) -> Generator[Any, None, None]: ...
    def match_pattern(self, pattern: Expression, **options: Unpack[GraphOptions]) -> Any:
        """Yield each match of a `tflo_cep.Pattern`, or what its `emit` makes of it."""
        return self._whole(lambda t: pattern, options, bare=True)

    @overload
    def batch(
        self: Stream[AsyncIterable[Any]],
        size: int,
        within: Duration | None = None,
        *,
        timestamp: Getter | None = None,
        unit: str | None = None,
    ) -> AsyncGenerator[list[Any], None]: ...
    @overload
    def batch(
        self: Stream[Iterable[Any]],
        size: int,
        within: Duration | None = None,
        *,
        timestamp: Getter | None = None,
        unit: str | None = None,
    ) -> Generator[list[Any], None, None]: ...
    def batch(
        self,
        size: int,
        within: Duration | None = None,
        *,
        timestamp: Getter | None = None,
        unit: str | None = None,
    ) -> Any:
        """Yield lists of records, closing each at `size`, or `within` after its first record.

        With `timestamp` that is event time, which a `Tick` moves too. Without, it is real time: a
        quiet async source's batch comes out on time, and a sync one's with the next record.
        If the source fails, the open batch comes out before the error.

        >>> import tflo
        >>> list(tflo.stream(range(5)).batch(2))
        [[0, 1], [2, 3], [4]]
        """
        return batcher.batches(self._source, size, within, timestamp, unit)

    def _whole(
        self,
        build: Build,
        options: GraphOptions,
        bare: bool,
        sources: Sources | None = None,
        idle: Duration | None = _IDLE,
    ) -> Any:
        source, sides = self._source, _Sides.of(sources, idle)
        if sides.any_async(source):
            make = functools.partial(_compile, build, options, sides)
            return _async_rows(source, sides, make, bare, flush=True)
        prepared = _prepare(build, options, sides)
        if isinstance(source, Sequence) and not sides.sources:
            return _rows_by_chunk(source, prepared, bare)
        return _rows(source, sides, prepared, bare, flush=True)


class _Sides(NamedTuple):
    """A stream's side sources, and the seconds for which a quiet one holds up the main source."""

    sources: Sources
    idle: float

    @classmethod
    def of(cls, sources: Sources | None, idle: Duration | None) -> _Sides:
        if not isinstance(sources, Mapping | None):
            raise TypeError(
                f"sources must be a dict of iterables by name, but is a {type(sources).__name__}."
            )
        for name, source in (sources or {}).items():
            if not is_source(source):
                raise TypeError(
                    f"The source {name!r} must be an iterable of records, but is a "
                    f"{type(source).__name__}. Give frames to graph.run."
                )
        seconds = math.inf if idle is None else nanoseconds(idle, "idle", zero=True) / 1e9
        return cls(dict(sources or {}), seconds)

    def check_names(self, plan: Plan) -> None:
        for name in self.sources:
            plan.number_of(name)

    def any_async(self, main: object) -> bool:
        return any(isinstance(one, AsyncIterable) for one in (main, *self.sources.values()))


def is_source(source: object) -> bool:
    """Whether iterating over it gives records, as that of one record or of a frame does not."""
    is_one_value = isinstance(source, str | bytes | dict) or hasattr(type(source), "columns")
    return isinstance(source, Iterable | AsyncIterable) and not is_one_value


def _prepare(build: Build, options: GraphOptions, sides: _Sides) -> Callable[[], Graph]:
    """Describe a graph now, and give the function that compiles it."""
    from tflo.graph import Graph, describe

    plan = describe(build, options)
    sides.check_names(plan)
    return lambda: Graph(plan)


def _compile(build: Build, options: GraphOptions, sides: _Sides) -> Graph:
    return _prepare(build, options, sides)()


def _rows_by_chunk(
    source: Sequence[Any], make: Callable[[], Graph], bare: bool
) -> Generator[Any, None, None]:
    graph, records = make(), itertools.chain(source, [END])
    rows: list[Any] = []
    feed = graph._open_port().feeder(rows.append, bare=bare, many=True)
    while chunk := list(itertools.islice(records, _CHUNK)):
        try:
            feed(chunk)
        except Exception:
            yield from rows  # The rows that were made before the error come out before it.
            raise
        yield from rows
        rows.clear()


def _rows(
    source: Any, sides: _Sides, make: Callable[[], Graph], bare: bool, flush: bool
) -> Generator[Any, None, None]:
    graph = make()
    pending, port = graph._pending, graph._open_port()
    feed, take = port.feeder(pending.append, bare=bare), pending.popleft
    if sides.sources or graph._machine.lookahead:
        from tflo.adapters.source_merge import SourceMerge

        source = SourceMerge(graph._machine, port, source, sides.sources)
        feed = source.feeder(pending.append, bare)
    yield from drained(pending)
    graph._raise_rejection()
    for record in itertools.chain(source, [END]) if flush else source:
        try:
            feed(record)
        except Exception:
            port.tidy()
            yield from drained(pending)
            raise
        while pending:  # This is `drained`, without the cost of a generator for each record.
            try:
                row = take()
            except IndexError:
                break
            yield row


async def _async_rows(
    source: Any, sides: _Sides, make: Callable[[], Graph], bare: bool, flush: bool
) -> AsyncGenerator[Any, None]:
    import asyncio

    def start() -> Graph:
        graph = make()
        graph.prepare()
        if sides.sources or graph._machine.lookahead:
            from tflo.adapters.source_merge import compile_merge

            compile_merge()
        return graph

    records, merge, goes_on = source, None, False
    try:
        graph = await asyncio.to_thread(start)
        pending, port = graph._pending, graph._open_port()
        feed, take = port.feeder(pending.append, bare=bare), pending.popleft
        if sides.sources or graph._machine.lookahead:
            from tflo.streams.live_merge import LiveMerge

            records = merge = LiveMerge(graph, source, sides.sources, sides.idle, not flush)
            feed = merge.feeder(pending.append, bare)
            await merge.open()
        else:
            records = aiter(source)
        for row in drained(pending):
            yield row
        goes_on = True
        graph._raise_rejection()
        goes_on = False
        async for record in records:
            try:
                feed(record)
            except Exception:
                port.tidy()
                for row in drained(pending):
                    yield row
                goes_on = not flush  # The caller of `through` may go on with the same source.
                raise
            while pending:
                try:
                    row = take()
                except IndexError:
                    break
                yield row
        for row in _rows((), _Sides({}, 0), lambda: graph, bare, flush):
            yield row
    finally:
        if merge:
            await (merge.park() if goes_on else merge.aclose())
        elif not goes_on:
            await batcher.close(records, source, *sides.sources.values())


def stream(source: Given) -> Stream[Given]:
    """Wrap a list, an iterator or an async iterator of records.

    >>> import tflo
    >>> list(tflo.stream([{"x": 1}, {"x": 3}, {"x": 8}]).tflo(lambda t: t.prop("x").mean(2)))
    [Absent.WarmingUp, 2.0, 5.5]
    """
    return Stream(source)
