"""`compile`, and the `Graph` that it gives."""

import functools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, Unpack

from tflo.adapters.records import RecordPort
from tflo.adapters.rows import Row
from tflo.engine.core import FLUSHED
from tflo.engine.machine import Machine
from tflo.engine.options import GraphOptions, Options
from tflo.engine.plan import Plan
from tflo_ops.builder import Builder

Build = Callable[[Builder], Any]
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
        self._pending: deque[Row] = deque()

    @functools.cached_property
    def _port(self) -> RecordPort:
        return RecordPort(self._machine)

    @property
    def stats(self) -> Stats:
        """The counters as they are now."""
        core = self._machine.core
        keys = core.keys.count if core.keyed else int(core.records > core.late)
        return Stats(core.records, core.late, keys, 0)

    def run(self, frame: Frame, *, reasons: bool = False, flush: bool = False) -> Frame:
        """Take a frame's records, and give their results as a frame of the same library.

        `reasons` adds a `<name>_absent` column for each output. `flush` ends the input.
        """
        from tflo.adapters.frames import run_frame

        result: Frame = run_frame(self._machine, frame, reasons=reasons, flush=flush)
        return result

    def push(self, record: object) -> list[Row]:
        """Take one record: a mapping, or an object with attributes."""
        return self._port.push(record)

    def flush(self) -> list[Row]:
        """End the input."""
        if self._machine.core.status != FLUSHED:
            with self._machine.held():
                self._machine.finish(flush=True)
        return []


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
        on_late: Called with each record that is dropped for being late.
        threads: How many threads share a frame's keys. Results do not depend on it.
    """
    return Graph(describe(build, options))


class Accessor:
    """`frame.tflo`, which `tflo.polars` and `tflo.pandas` register."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame

    def __call__(
        self, build: Build, *, reasons: bool = False, **options: Unpack[GraphOptions]
    ) -> Any:
        """Compile `build`, run it on the frame, and flush."""
        return compile(build, **options).run(self._frame, reasons=reasons, flush=True)
