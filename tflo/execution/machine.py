"""A compiled graph's memory: its core, set up from a plan, and who may use it."""

import contextlib
import ctypes
import functools
from array import array
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tflo.compiler.layout import Layout
from tflo.compiler.program import Program
from tflo.compiler.program_cache import CachedProgram
from tflo.engine import batch_steps, chains, dictionaries
from tflo.engine.state import BROKEN, BUSY, FLUSHED, READY, Core, Worker
from tflo.engine.timers import Alarm
from tflo.errors import GraphStateError
from tflo.execution import references
from tflo.execution.labels import LabelTable
from tflo.native.arena import Piece, owned
from tflo.native.arrays import address, array_at
from tflo.native.jit import entry
from tflo.native.ring import Ring
from tflo.native.structs import WORD, new, offsets_of
from tflo.plan.node import Label, Labels, Op, Parameter, Span, Table
from tflo.plan.plan import Plan
from tflo.rows import Rejection, Row, raise_with_rejections

_REFUSALS = {
    BUSY: "The graph is already in use, by another thread or by a call that is still running. "
    "A graph serves one caller at a time: compile one for each.",
    BROKEN: "The graph failed in mid-step, so its state is incomplete. "
    "Restore it from a snapshot, or compile a new one.",
    FLUSHED: "The graph has been flushed, so its input has ended. Compile a new one.",
}
_MOST_REJECTIONS = 1000
"""How many rejections may wait for a call of their own."""
_OWN_FIELDS = (
    "status",
    "chain",
    "event_stages",
    "fire",
    "fresh_block",
    "alarms",
    "lone_alarms",
    "pieces",
)
"""The fields of a core that stay with their machine when the state is exchanged."""


class Part(NamedTuple):
    """A chain of stages that shares nothing with the graph's other parts but the inputs."""

    chain: int
    rows: int
    """How many rows it steps at a time."""
    has_state: bool


@entry
def _acquire(core: Core, allowed: int) -> int:
    """Take the graph if its status has a bit in `allowed`. The result is that status, or `BUSY`."""
    status = core.status
    return status if 1 << status & allowed and batch_steps.acquire(core, status) else BUSY


@entry
def _release(core: Core, status: int) -> None:
    batch_steps.release(core, status)


class _Workers(list[Worker]):
    """The workers other than the main one. It owns their memory, which holds keys' state."""


class Machine:
    """The state of every key, and the program that steps it."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.layout = Layout(plan)
        self.core = owned(Core, self)
        self.time_sample: list[Any] = [None]
        """A time of the kind that came in last. Compiled code sets it too."""
        self.outcome = READY
        self.undelivered: deque[Row] = deque()
        """The rows that have been computed and not yet given to the caller. A stream takes them
        while another thread may hold the machine, so use `rows.drained` or `copy` to read them."""
        self.pending: deque[Row] = deque()
        """The undelivered rows that a frame has taken over, to put them first in its result."""
        self.rejections: list[Rejection] = []
        """The rejections that have not yet been reported."""
        self.receipts: dict[Any, Any] = {}
        """By position, what a service received for the buffered records, for its dead letters."""
        self.kept: dict[str, Any] = {}
        """By name, the values of the columns that `run(keep=)` holds for the buffered records."""
        self.lookahead: list[Any] = []
        """The records that a merge of streams has read, and not yet fed to the graph."""
        self.companions: dict[object, Any] = {}
        """What operators and adapters keep for this machine."""
        self._workers = _Workers()
        self._arrays: list[Any] = []
        _acquire.compiled(), _release.compiled()  # now, and not at a flush on an event loop
        dictionaries.seed(self.core.keys)
        self.labels = LabelTable(self.core, plan, self.layout)
        self._load_program()
        self._load_options()

    def _load_program(self) -> None:
        core, plan, layout, keep = self.core, self.plan, self.layout, self.keep
        self._program = CachedProgram(plan, layout)
        tables = self._program.get(Program.tables)
        core.loop, core.chain = chains.step_routine().address, self.table(tables.chain)
        core.event_stages = self.table(tables.event_stages)
        core.fire = self.table(tables.fire) if plan.has_timers else 0
        core.port_count, core.needs_items = tables.port_count, tables.needs_items
        core.fresh_block = keep(np.frombuffer(memoryview(new(layout.block)), np.uint8))
        core.block_size, core.state_offset = layout.size, layout.state_offset
        pieces = [
            offset
            for offset in offsets_of(Piece, layout.block) + offsets_of(Ring, layout.block)
            if offset >= layout.state_offset
        ]
        alarms = offsets_of(Alarm, layout.block)
        core.alarms, core.lone_alarms, core.pieces = (
            self.table((len(offsets), *offsets)) for offsets in (alarms, layout.lone_alarms, pieces)
        )
        core.input_count, core.column_count = len(plan.inputs), layout.columns
        core.event_size = layout.event_size

    def _load_options(self) -> None:
        core, plan, options = self.core, self.plan, self.plan.options
        core.keyed, core.clock = bool(plan.key_fields), plan.clock
        core.jumps_by_key = options.clock == "key"
        core.routes = options.owns is not None
        core.drops_late = options.policy.name != "Error"
        core.buffers, core.delay = options.buffers, options.policy.delay
        core.ttl, core.max_jump, core.period = options.ttl_ns, options.max_jump_ns, plan.period

    def revivals(self) -> int:
        """The table of the calls that check restored state, and derive the rest from it."""
        return self.table(self._program.get(Program.revivals))

    @functools.cached_property
    def parts(self) -> list[Part]:
        """The chains for a long frame. With no key there may be several, the longest first."""
        parts = self._program.get(Program.parts)
        return [Part(self.table(words), self._word(words[-1]), state) for words, state in parts]

    def keep(self, values: Any) -> int:
        """The address of an array, which now lives as long as the machine."""
        self._arrays.append(values)
        return address(values)

    def table(self, parameters: Table) -> int:
        """The address of some parameters as compiled code reads them."""
        words = array("q", [p if type(p) is int else self._word(p) for p in parameters])
        self._arrays.append(words)
        return words.buffer_info()[0]

    def _word(self, parameter: Parameter) -> int:
        if isinstance(parameter, tuple):
            return self.table(parameter)
        if isinstance(parameter, Op):
            if parameter not in self.companions:
                self.companions[parameter] = parameter.bind(self)
            return int(self.companions[parameter].__index__())
        if isinstance(parameter, Labels):
            return self.keep(self.labels.constant_set(parameter.values))
        if isinstance(parameter, Label):
            parameter = float(self.labels.constant(parameter.value))
        if isinstance(parameter, float):
            return int(np.float64(parameter).view(np.int64))
        return parameter.nanoseconds if isinstance(parameter, Span) else parameter

    def workers(self, count: int) -> list[Worker]:
        """So many workers, the main one first."""
        others = self._workers
        while len(others) < count - 1:
            others.append(owned(Worker, others))
        return [self.core.worker, *others[: count - 1]]

    def refusal(self) -> GraphStateError:
        """The error that says why the graph takes no input now."""
        return GraphStateError(_REFUSALS.get(self.core.status, _REFUSALS[BUSY]))

    def raise_rejection(self) -> None:
        """Raise the error of the earliest rejection that has not been reported, if there is one.

        If very many are waiting, it carries all the others. The caller must hold the machine.
        """
        if not self.rejections:
            return
        error = self.rejections.pop(0).error
        if len(self.rejections) >= _MOST_REJECTIONS:
            raise_with_rejections(error, self.rejections)
        raise error

    @contextlib.contextmanager
    def held(self, *also: int) -> Iterator[None]:
        """Use the graph alone, if it is ready or has one of these statuses.

        Afterwards its status is `outcome`.
        """
        status = _acquire(self.core, sum(1 << status for status in (READY, *also)))
        if status == BUSY:
            raise self.refusal()
        self.outcome = status
        try:
            yield
        finally:
            _release(self.core, self.outcome)

    def exchange(self, other: "Machine") -> None:
        """Swap all state with a machine of the same plan. The cores stay where they are."""
        for name in _OWN_FIELDS:
            setattr(other.core, name, getattr(self.core, name))
        words = ctypes.sizeof(Core) // WORD
        ours, theirs = (array_at(ctypes.addressof(m.core), words) for m in (self, other))
        ours[:], theirs[:] = theirs.copy(), ours.copy()
        self._workers, other._workers = other._workers, self._workers
        self.time_sample[:], self.rejections[:] = other.time_sample, other.rejections
        self.receipts, self.kept = other.receipts, other.kept
        self.lookahead[:] = other.lookahead
        self.undelivered.clear()
        self.undelivered += other.undelivered

    def drop_released_receipts(self) -> None:
        """Keep only the receipts whose records are still in the buffer."""
        waiting = references.in_buffer(self.core)[1].tolist() if self.receipts else []
        self.receipts = {n: self.receipts[n] for n in waiting if n in self.receipts}
