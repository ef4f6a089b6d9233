"""`compile`, and the `Graph` that it gives."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, Unpack, cast

import numpy as np

from tflo.adapters import erasure, lookahead
from tflo.adapters.local_times import LocalTimes
from tflo.adapters.records.port import RecordPort
from tflo.engine.state import BROKEN, FLUSHED
from tflo.errors import FingerprintMismatch, GraphStateError
from tflo.execution.stats import Stats, stats_of
from tflo.lazy.inputs import any_lazy
from tflo.native.arrays import Floats
from tflo.options import GraphOptions, Options
from tflo.persistence import Persistence
from tflo.plan.plan import Plan
from tflo.rows import END, SCALARS, Row, Tick, drained, raise_with_rejections
from tflo.serialization import pickling
from tflo.snapshots.envelope import Content
from tflo.snapshots.matching.outline import Outline, differences
from tflo.viz.progress import Progress, reporting
from tflo_ops import diagram
from tflo_ops.builder import Builder

Build = Callable[[Builder], Any]
Frame = TypeVar("Frame")

_MOST_HOLDS = 4
"""How many calls in a row may hold rows back in order to raise an error."""


def describe(build: Build, options: GraphOptions, is_fleet: bool = False) -> Plan:
    """Call `build`, and check what it returns against the options."""
    if not callable(build):
        raise TypeError(f"build must be a function of the builder t, but is {build!r}.")
    if unknown := set(options) - set(GraphOptions.__annotations__):
        known = ", ".join(GraphOptions.__annotations__)
        raise TypeError(f"There is no option {min(unknown)!r}. The options are {known}.")
    checked, builder = Options(**options, is_fleet=is_fleet), Builder()
    plan = Plan(
        build(builder), builder.declared_timestamp, checked, builder.declared_sources.values()
    )
    plan.build = build
    if LocalTimes(plan).is_distinct and any(source.timestamp for source in plan.sources):
        raise ValueError(
            'ambiguous="distinct" is for keys whose times never repeat, but a side source\'s '
            'record may share its time with a main one. Use ambiguous="order", or give the times '
            "their offsets."
        )
    return plan


def _is_frame(given: object) -> bool:
    """Whether something is a frame, and not a record. A dict is one if its values are columns."""
    if type(given) is not dict:
        return hasattr(type(given), "columns") or any_lazy(given)
    for value in given.values():
        if type(value) in SCALARS or not isinstance(value, np.ndarray | list):
            return False
    return bool(given)


class Graph(Persistence):
    """Compiled code, and the state of every key. `tflo.compile` makes one.

    It serves one caller at a time. A call that raises on a bad field, type or order leaves it as
    it was. A copy or a pickle of it has state of its own.
    """

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self._pending, self._lookahead = self._machine.undelivered, self._machine.lookahead
        self._holds = 0
        self._port: RecordPort | None = None
        self._peek_port: RecordPort | None = None
        self._opening = threading.Lock()

    def __repr__(self) -> str:
        hidden = ["bytes", *["over_keys"] * (not self._machine.scopes)]
        hidden += ["given_up"] * (not self._machine.core.given_up)
        stats = vars(self.stats).items()
        counts = ", ".join(f"{name}={count}" for name, count in stats if name not in hidden)
        state = {BROKEN: ", broken", FLUSHED: ", flushed"}.get(self._machine.core.status, "")
        plan = self._machine.plan
        lines = [f"Graph {diagram.heading(plan)} ({counts}{state})", *diagram.formulas(plan)]
        return "\n  ".join(lines)

    def _repr_svg_(self) -> str:
        return diagram.of_plan(self._machine.plan)

    def __reduce__(self) -> tuple[Any, ...]:
        plan = self._machine.plan
        options = {name: getattr(plan.options, name) for name in GraphOptions.__annotations__}
        state = self._snapshot(self._outline()), self._sources_outline()
        return _unpickled, (pickling.portable((plan.build, options)), *state)

    def _open_port(self) -> RecordPort:
        with self._opening:
            self._port = self._port or RecordPort(self._machine)
        return self._port

    def _raise_rejection(self) -> None:
        if self._machine.rejections:
            with self._machine.held(FLUSHED):
                self._machine.raise_rejection()

    @property
    def stats(self) -> Stats:
        """The counters as they are now."""
        return stats_of(self._machine)

    @property
    def is_broken(self) -> bool:
        """Whether it failed in the middle of a frame, and takes no input until it is restored."""
        return self._machine.core.status == BROKEN

    def prepare(self) -> None:
        """Compile now what the first record would wait for. An event loop calls it in a thread."""
        self._open_port().prepare()

    def run(
        self,
        frame: Frame,
        *,
        sources: Mapping[str, Any] | None = None,
        at: Any = None,
        inclusive: bool = False,
        keep: bool | Sequence[str] = False,
        reasons: bool = False,
        flush: bool = False,
        progress: Progress = False,
    ) -> Frame:
        """Take a frame's records, and give their results as a frame of the same library.

        `sources` has the frames of side sources and tables by name, which are merged in by time.

        With `at`, a frame of keys and times, the result has a row for each of those queries
        instead: what `peek` gives once all records before its time are in or, if `inclusive`,
        those of its time too.

        `keep=True`, or a list of names, puts those input columns beside each record's row.
        `reasons` adds a `<name>_absent` column for each output. `flush` ends the input, and adds
        the rows of that. `progress=True` shows a bar, and needs the extra `progress`; a function
        is called with (done, total) instead.

        A Polars `LazyFrame`, a PyArrow dataset or `RecordBatchReader` and a DuckDB relation are
        read in batches. The first gives a Polars `DataFrame`, and the others a PyArrow `Table`.

        If errors of earlier calls are waiting, it raises a `GraphStateError` that carries them, and
        does not take the frame.
        """
        if at is None and inclusive:
            raise ValueError("inclusive=True says which records a query sees, so it needs at=.")
        if at is not None and keep not in (False, True, None):
            raise ValueError("With at=, the result has the queries' columns. Leave out keep=.")
        if self._lookahead:
            raise lookahead.refusal()
        options: dict[str, Any] = {"sources": sources, "at": at, "inclusive": inclusive}
        options |= {"keep": keep, "reasons": reasons, "flush": flush, "progress": progress}
        if any_lazy(frame, sources, at):
            from tflo.lazy.batched_run import run_in_batches

            return run_in_batches(self, frame, **options)  # type: ignore[no-any-return]
        return self._run(frame, **options)

    def _run(
        self,
        frame: Frame,
        *,
        at: object = None,
        inclusive: bool = False,
        progress: Progress = False,
        **options: Any,
    ) -> Frame:
        """`run` for frames in memory. The other options are those of `run_frame`."""
        from tflo.adapters.frames import frame_step, lookup_frames

        machine = self._machine
        if machine.rejections:
            self._refuse_frame()
        with self._alone(), reporting(progress) as report:
            if at is not None:
                options.pop("keep", None)
                options |= {"inclusive": inclusive, "copy": lambda: self._twin()._machine}
                return cast(
                    Frame, lookup_frames.run_at(machine, frame, at, report=report, **options)
                )
            try:
                machine.pending += drained(self._pending)
                result: Frame = frame_step.run_frame(machine, frame, report=report, **options)
            finally:
                self._pending.extendleft(reversed(machine.pending))
                machine.pending.clear()
        return result

    def peek(
        self, record: Any, *, keep: bool | Sequence[str] = False, reasons: bool = False
    ) -> Any:
        """The `Row` that a record would get, or a frame with that of each row of a frame.

        It changes nothing, and any thread may call it. No timer fires, and events are None. An
        operator whose field is left out takes no sample, and answers from what it holds. With no
        time, it is the latest that the graph has seen. `keep` and `reasons` are for frames.
        """
        if _is_frame(record):
            return self._peek_frame(record, keep=keep, reasons=reasons)
        port = self._peek_port or self._open_peek_port()
        try:
            return port.feed(record)
        except Exception as error:
            port.move_blame(error)
            port.tidy()
            raise

    def _open_peek_port(self) -> RecordPort:
        self._machine.prepare_lookups()
        with self._opening:
            self._peek_port = self._peek_port or RecordPort(self._machine, peeks=True)
        return self._peek_port

    def _peek_frame(self, frame: object, **options: Any) -> Any:
        from tflo.adapters.frames.lookup_frames import peek_frame
        from tflo.lazy.batched_run import peek_in_batches

        if any_lazy(frame):
            return peek_in_batches(self, frame, **options)
        return peek_frame(self._machine, frame, **options)

    def forget(self, values: Mapping[str, Any]) -> int:
        """Erase every key, of the graph and of each `over`, that has these values in these fields.

        Their timers, buffered records, table values and partial matches go with them, and no later
        snapshot holds them. Their samples in the windows of other keys stay until they are too
        old. The result is how many keys were erased.
        """
        with self._alone(), self._machine.held(FLUSHED):
            return erasure.forget(self._machine, values)

    @property
    def features(self) -> list[str]:
        """The names of the columns of `matrix`, and of the entries of a row's `vector()`."""
        from tflo.adapters.frames.feature_matrix import feature_names

        return feature_names(self._machine.plan)

    def matrix(self, result: object) -> Floats:
        """A result frame, a row or a list of rows as a 2-D array of floats for a model.

        It has a column for each output, and each of its rows is that row's `vector()`.
        """
        from tflo.adapters.frames.feature_matrix import matrix_of

        return matrix_of(self._machine.plan, result)

    def _refuse_frame(self) -> None:
        with self._machine.held(FLUSHED):
            if self._machine.rejections:
                error = GraphStateError(
                    "The frame was not taken, because timers or buffered records failed in earlier "
                    "calls and their errors had not been raised yet. Call run again."
                )
                raise_with_rejections(error, self._machine.rejections)

    def push(self, record: object, source: str | None = None) -> list[Row]:
        """Take one record, a mapping or an object with attributes, and give the rows that follow.

        With `source`, it is a record of that side source or table, and has no row of its own.

        If a function raises on this record, the graph stays as it was. If one raises on a timer
        or on a buffered record, this record is taken, and its rows come out with a later call's.
        """
        if self._lookahead and source is None:
            raise lookahead.refusal()
        if self._pending:
            return self._push_after_pending(record, source)
        rows: list[Row] = []
        try:
            if source is None:
                (self._port or self._open_port()).feed(rows.append, 0, record)
            else:
                (self._port or self._open_port()).feed_side(source, rows.append, 0, False, record)
        except BaseException:
            self._pending += rows
            self._holds = 1
            if self._port:
                self._port.tidy()
            raise
        return rows

    def _push_after_pending(self, record: object, source: str | None) -> list[Row]:
        """Push behind undelivered rows. If those have waited long, the errors wait instead."""
        port, quiet = self._open_port(), self._holds >= _MOST_HOLDS and record is not END
        try:
            port.feeder(self._pending.append, source=source, quiet=quiet)(record)
        except BaseException:
            self._holds += 1
            port.tidy()
            raise
        self._holds = 0
        return list(drained(self._pending))

    def _run_silently(self, records: Any, sources: Mapping[str, Any] | None) -> None:
        from tflo.adapters.source_merge import SourceMerge
        from tflo.lazy.batched_run import BatchedRun

        if _is_frame(records):
            BatchedRun(self, records, sources=sources).discard()
            return
        for name, given in (sources or {}).items():
            self._machine.plan.number_of(name)
            if _is_frame(given):
                raise TypeError(f"The history is records, so give the source {name!r} as such too.")
        port = self._open_port()
        feed = port.feeder(lambda row: None, bare=True)
        if sources:
            records = SourceMerge(self._machine, port, records, sources)
            feed = records.feeder(lambda row: None, bare=True)
        for record in records:
            feed(record)

    def advance(self, ts: Any) -> list[Row]:
        """Move the watermark with no record, and give the rows of the timers that fire."""
        return self.push(Tick(ts))

    def flush(self) -> list[Row]:
        """End the input: release buffered records, and close open sessions and tumbling windows.

        If a function raises on one of those, call it again for the other rows.
        """
        while self._lookahead:
            _, source, record = self._lookahead.pop(0)
            self._pending += self._push_after_pending(record, source)
        if self._machine.core.status != FLUSHED:
            return self.push(END)
        self._raise_rejection()
        return list(drained(self._pending))


def _unpickled(
    definition: tuple[Build, GraphOptions], snapshot: bytes, before: Content | None
) -> Graph:
    graph = Graph(describe(*definition))
    if before and (now := graph._sources_outline()) and now != before:
        clauses = "; ".join(differences(Outline(before), Outline(now))) or "its outputs differ"
        raise FingerprintMismatch(f"The graph has changed since it was pickled: {clauses}.")
    graph._restore([snapshot], graph._outline())
    return graph


def compile(build: Build, **options: Unpack[GraphOptions]) -> Graph:  # noqa: A001
    """Compile the computation that `build` describes.

    >>> import tflo
    >>> graph = tflo.compile(lambda t: t.prop("x").sum(2), key="id")
    >>> graph.push({"id": "a", "x": 1})
    [Row(key='a', ts=None, value=Absent.WarmingUp)]
    >>> graph.push({"id": "a", "x": 2})
    [Row(key='a', ts=None, value=3.0)]

    Options:
        key: A field's name, a list of names or a function. Each key has state of its own.
        policy: What happens to a late record. The default is `OutOfOrderPolicy.Error`.
        clock: "key" gives each key a watermark of its own, for input that is sorted by key first.
        ttl: Forget a key that has been idle for longer, and has no timer pending.
        max_jump: A record further ahead of the latest time than this is late.
        router: Says which keys this graph owns. The default is all of them.
        version: In a fingerprint, stands for the source of the graph's functions.
        on_late: Called with each record that is dropped for being late.
        threads: How many threads may share a long frame. Results do not depend on it.
    """
    return Graph(describe(build, options))
