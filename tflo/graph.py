"""`compile`, and the `Graph` that it gives."""

import functools
import os
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, Unpack

from tflo.adapters.records.port import END, RecordPort
from tflo.atomic_write import write_whole
from tflo.engine.state import BROKEN, FLUSHED, NO_TIME
from tflo.execution.machine import Machine
from tflo.native.arrays import array_at
from tflo.options import GraphOptions, Options
from tflo.plan.plan import Plan
from tflo.rows import Row, Tick
from tflo.snapshots import envelope, fingerprints, saver
from tflo.snapshots.loader import Restored
from tflo.viz.progress import Progress, reporting
from tflo_ops import diagram
from tflo_ops.builder import Builder

Build = Callable[[Builder], Any]
FilePath = str | os.PathLike[str]
Frame = TypeVar("Frame")


@dataclass(frozen=True)
class Stats:
    """A graph's counters."""

    records: int
    """All records that came in."""
    late: int
    """Those that were dropped for being late."""
    keys: int
    """The keys that have state."""
    timers: int
    """The timers that are pending."""


def describe(build: Build, options: GraphOptions) -> Plan:
    """Call `build`, and check what it returns against the options."""
    if not callable(build):
        raise TypeError(f"build must be a function of the builder t, but is {build!r}.")
    if unknown := set(options) - set(GraphOptions.__annotations__):
        known = ", ".join(GraphOptions.__annotations__)
        raise TypeError(f"There is no option {min(unknown)!r}. The options are {known}.")
    checked, builder = Options(**options), Builder()
    returned = build(builder)
    return Plan(returned, builder.declared_timestamp, checked)


class Graph:
    """Compiled code, and the state of every key. `tflo.compile` makes one.

    It serves one caller at a time. A call that raises on a bad field, type or order leaves it as
    it was.
    """

    def __init__(self, plan: Plan) -> None:
        self._machine = Machine(plan)
        self._description = fingerprints.Description(plan)
        self._pending: deque[Row] = deque()

    def __repr__(self) -> str:
        counts = ", ".join(f"{name}={count}" for name, count in vars(self.stats).items())
        state = {BROKEN: ", broken", FLUSHED: ", flushed"}.get(self._machine.core.status, "")
        plan = self._machine.plan
        lines = [f"Graph {diagram.heading(plan)} ({counts}{state})", *diagram.formulas(plan)]
        return "\n  ".join(lines)

    def _repr_svg_(self) -> str:
        return diagram.of_plan(self._machine.plan)

    @functools.cached_property
    def _port(self) -> RecordPort:
        return RecordPort(self._machine)

    @property
    def stats(self) -> Stats:
        """The counters as they are now."""
        core = self._machine.core
        blocks = array_at(core.blocks.data, min(core.blocks.count, 1))
        keys = core.keys.count if core.keyed else int((blocks != NO_TIME).sum())
        return Stats(core.records, core.late, keys, core.worker.timers)

    @property
    def is_broken(self) -> bool:
        """Whether it failed in mid-step, and takes no input until it is restored."""
        return self._machine.core.status == BROKEN

    def prepare(self) -> None:
        """Compile now what the first record would wait for. An event loop calls it in a thread."""
        _ = self._port

    def run(
        self,
        frame: Frame,
        *,
        reasons: bool = False,
        flush: bool = False,
        progress: Progress = False,
    ) -> Frame:
        """Take a frame's records, and give their results as a frame of the same library.

        `reasons` adds a `<name>_absent` column for each output. `flush` ends the input, and adds
        the rows of that. `progress=True` shows a bar, and needs the extra `progress`; a function
        is called with (done, total) instead.
        """
        from tflo.adapters.frames.frame_step import run_frame

        with reporting(progress) as report:
            result: Frame = run_frame(
                self._machine, frame, self._pending, reasons=reasons, flush=flush, report=report
            )
        return result

    def push(self, record: object) -> list[Row]:
        """Take one record: a mapping, or an object with attributes."""
        rows: list[Row] = []
        self._port.feed(rows.append, False, False, record)
        return self._after_pending(rows) if self._pending else rows

    def _after_pending(self, rows: list[Row]) -> list[Row]:
        rows[:0] = self._pending
        self._pending.clear()
        return rows

    def advance(self, ts: Any) -> list[Row]:
        """Move the clock to a time with no record, and give the rows of the timers that fire."""
        return self.push(Tick(ts))

    def flush(self) -> list[Row]:
        """End the input: release buffered records, and close open sessions and tumbling windows."""
        return self._after_pending([]) if self._machine.core.status == FLUSHED else self.push(END)

    @property
    def _lines(self) -> list[str]:
        return self._description.lines()

    def fingerprint(self) -> bytes:
        """32 bytes that stand for the operators, their parameters and wiring, fields and key."""
        return fingerprints.fingerprint_of(self._lines)

    def snapshot(self, cursor: object = None) -> bytes:
        """All of the state, with a cursor: any msgpack value, such as the source's position."""
        with self._machine.held(FLUSHED):
            content = saver.content_of(self._machine, self._pending, cursor)
            return envelope.seal({"graph": self._lines, **content})

    def restore(self, snapshot: bytes | Sequence[bytes]) -> Any:
        """Replace the state by a snapshot's, and give its cursor.

        Several snapshots with no key in common give a list of cursors. If it raises, which is a
        `SnapshotError` for data that is damaged or of another graph, nothing has changed.
        """
        several = isinstance(snapshot, list | tuple)
        snapshots = list(snapshot) if several else [snapshot]
        if not snapshots:
            raise ValueError("restore needs at least one snapshot.")
        machine = self._machine
        with machine.held(BROKEN, FLUSHED):
            restored = Restored(machine.plan, self._lines, snapshots)
            restored.hand_to(machine)
            self._pending.clear()
            self._pending += restored.rows
        return restored.cursors if several else restored.cursors[0]

    def save(self, path: FilePath, cursor: object = None) -> None:
        """Write a snapshot to a file. A crash on the way leaves the earlier file whole."""
        write_whole(Path(path), self.snapshot(cursor))

    def load(self, path: FilePath | Sequence[FilePath]) -> Any:
        """`restore` from a file, or from several."""
        if isinstance(path, str | os.PathLike):
            return self.restore(Path(path).read_bytes())
        return self.restore([Path(each).read_bytes() for each in path])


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
        clock: "key" gives each key a clock of its own, for input that is sorted by key first.
        ttl: Forget a key that has been idle for longer, and has no timer pending.
        max_jump: A record further ahead of the latest time than this is late.
        router: Says which keys this graph owns. The default is all of them.
        version: In a fingerprint, stands for the source of the graph's functions.
        on_late: Called with each record that is dropped for being late.
        threads: How many threads share a frame's keys. Results do not depend on it.
    """
    return Graph(describe(build, options))


class Accessor:
    """`frame.tflo`, which `tflo.polars` and `tflo.pandas` register."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame

    def __call__(
        self,
        build: Build,
        *,
        reasons: bool = False,
        progress: Progress = False,
        **options: Unpack[GraphOptions],
    ) -> Any:
        """Compile `build`, run it on the frame, and flush."""
        return compile(build, **options).run(
            self._frame, reasons=reasons, flush=True, progress=progress
        )
