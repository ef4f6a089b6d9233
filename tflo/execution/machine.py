"""A compiled graph's memory: its scopes' state, set up from a plan, and the rows yet to go out."""

import contextlib
import ctypes
import weakref
from array import array
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from tflo.compiler.program import Program
from tflo.engine.dictionaries import Dictionary
from tflo.engine.state import BROKEN, BUSY, FLUSHED, LOOKUP, PEEKING, READY, UNWARMED
from tflo.errors import GraphStateError
from tflo.execution import references, turns
from tflo.execution.keyspace import Keyspace
from tflo.execution.labels import LabelTable
from tflo.native.arrays import address
from tflo.plan.node import Label, Labels, Op, Parameter, Span, Table
from tflo.plan.plan import Plan
from tflo.plan.scope import Scope
from tflo.rows import Rejection, Row, raise_with_rejections

_SPELLINGS: int = vars(Dictionary)["spellings"].offset
_MOST_REJECTIONS = 1000
"""How many rejections may wait for a call of their own."""


class Machine(Keyspace):
    """The state of every key of every scope, and the programs that step it."""

    plan: Plan

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan, weakref.proxy(self))
        self.scopes = [Keyspace(scope, self._machine) for scope in plan.scopes]
        """The state under each `over`, and that of the tables."""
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
        self.unread: dict[int, list[int]] = {}
        """For each column that buffered records lack since a migration, their positions."""
        self.lookahead: list[Any] = []
        """The records that a merge of streams has read, and not yet fed to the graph."""
        self.stored: tuple[int, ...] = (0, 0, 0, 0, 0)
        """The parts that the last checkpoint needs, as `snapshots.increments.Stored` has them."""
        self.companions: dict[object, Any] = {}
        """What operators and adapters keep for this machine."""
        self.arrays: list[Any] = []
        """The tables that compiled code reads."""
        self._turns = turns.Turns(self.core)
        self.labels = LabelTable(plan, [(k.core, k.plan, k.layout) for k in self.keyspaces])
        for keyspace in self.keyspaces:
            keyspace.load_program()
        self._load_options()
        self._share_spellings()

    def _load_options(self) -> None:
        core, plan, options = self.core, self.plan, self.plan.options
        core.jumps_by_key = options.clock == "key"
        core.routes = options.owns is not None
        core.drops_late = options.policy.name != "Error"
        core.delay, core.slack = options.policy.delay, options.policy.slack
        core.max_jump, core.period = options.max_jump_ns, plan.period
        core.writers, core.scope_count = ~(1 << LOOKUP), len(self.scopes)
        core.scopes = self.table(tuple(ctypes.addressof(each.core) for each in self.keyspaces))
        column = core.input_count = len(plan.inputs) + len(self.scopes)
        for scope in self.scopes:
            scope.core.first_output, scope.core.root = column, ctypes.addressof(core)
            column += scope.layout.columns
        core.import_count = column - core.input_count

    @property
    def keyspaces(self) -> list[Keyspace]:
        """The state of each scope, in the order in which they step. This one is the last."""
        return [*self.scopes, self]

    def peers_of(self, scope: Scope) -> list[Dictionary]:
        """The keys of each scope that has the same key fields as this one, itself included."""
        same = (each for each in self.keyspaces if each.plan.keying[:2] == scope.keying[:2])
        return [each.core.keys for each in same]

    def _share_spellings(self) -> None:
        """Let a key be checked against those of its peers, so that a table's 7 meets a "7"."""
        for keyspace in self.keyspaces if self.scopes else ():
            first = self.peers_of(keyspace.plan)[0]
            keyspace.core.keys.shared_spellings = ctypes.addressof(first) + _SPELLINGS

    def prepare_lookups(self) -> None:
        """Compile the stages that serve lookups, unless that has been done."""
        if not self.core.lookup_chain:
            tables = [each.program.get(Program.for_lookups) for each in self.keyspaces]
            with self.held(FLUSHED, BROKEN, UNWARMED, use=PEEKING):
                for each, (chain, stages) in zip(self.keyspaces, tables, strict=True):
                    each.core.lookup_stages = self.table(stages)
                    each.core.lookup_chain = self.table(chain)

    def keep(self, values: Any) -> int:
        """The address of an array, which now lives as long as the machine."""
        self.arrays.append(values)
        return address(values)

    def table(self, parameters: Table) -> int:
        """The address of some parameters as compiled code reads them."""
        words = array("q", [p if type(p) is int else self._word(p) for p in parameters])
        self.arrays.append(words)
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

    def refusal(self) -> GraphStateError:
        """The error that says why the graph takes no input now."""
        return self._turns.refusal(self.core.status)

    def wait_for_warming(self, reason: str) -> None:
        """Refuse all input and snapshots, for a reason, once the caller releases the machine."""
        self.outcome, self._turns.why_unwarmed = UNWARMED, reason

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

    def take(self, *also: int, use: int = BUSY) -> int:
        """Take the graph if it is ready or has one of these statuses, and give that status."""
        self.outcome = status = self._turns.take((READY, *also), use)
        return status

    @contextlib.contextmanager
    def held(self, *also: int, use: int = BUSY) -> Iterator[None]:
        """Use the graph alone, as `take` says. Afterwards its status is `outcome`."""
        self.take(*also, use=use)
        try:
            yield
        finally:
            self._turns.release(self.outcome)

    @contextlib.contextmanager
    def lent(self) -> Iterator[None]:
        """Within `held(use=PEEKING)`: let peeks have the graph for a while."""
        status = self.outcome
        self._turns.release(status)
        try:
            yield
        finally:
            self.take(status, use=PEEKING)

    def exchange(self, other: "Machine") -> None:
        """Swap all state with a machine of the same plan. The cores stay where they are."""
        for ours, theirs in zip(self.keyspaces, other.keyspaces, strict=True):
            ours.swap_state(theirs)
        self._share_spellings()
        self.time_sample[:], self.rejections[:] = other.time_sample, other.rejections
        self.receipts, self.kept, self.unread = other.receipts, other.kept, other.unread
        if self.core.changes.are_noted or other.stored[1] > self.stored[1]:
            self.stored = other.stored  # Otherwise its numbers might be those of parts in use.
        self.lookahead[:] = other.lookahead
        self.undelivered.clear()
        self.undelivered += other.undelivered

    def drop_released_receipts(self) -> None:
        """Keep only the receipts whose records are still in the buffer."""
        waiting = references.in_buffer(self.core)[1].tolist() if self.receipts else []
        self.receipts = {n: self.receipts[n] for n in waiting if n in self.receipts}
