"""A compiled graph's memory, and the stepping of whole batches over threads."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tflo.engine import order, stepping, symbols
from tflo.engine.codegen import compile_plan
from tflo.engine.core import BROKEN, BUSY, FLUSHED, READY, Core, Lane
from tflo.engine.labels import LabelTable
from tflo.engine.node import LABEL, Label, Labels, Parameter, Span
from tflo.engine.options import OutOfOrderPolicy
from tflo.engine.plan import Plan
from tflo.engine.threads import ROWS_PER_THREAD, divide_keys, share_out
from tflo.errors import GraphStateError
from tflo.native.arena import owned, populate
from tflo.native.jit import entry, parallel_entry
from tflo.native.memory import ints

Floats = NDArray[np.float64]
Slots = NDArray[np.int32]
Times = NDArray[np.int64]

_REFUSALS = {
    BUSY: "The graph is already in use, by another thread or by a call that is still running. "
    "A graph serves one caller at a time: compile one for each.",
    BROKEN: "The graph failed in mid-step, so its state is incomplete. "
    "Restore it from a snapshot, or compile a new one.",
    FLUSHED: "The graph has been flushed, so its input has ended. Compile a new one.",
}


@entry
def _acquire(core: Core) -> int:
    return READY if stepping.acquire(core) else core.status


@parallel_entry
def _admit(core: Core, in_order: bool) -> int:
    stepping.add_blocks(core)
    return order.ADMITTED if in_order else order.admit(core)


@parallel_entry
def _step(core: Core, lane: Lane, share: int, shares: int, start: int, stop: int) -> None:
    if start == 0 and shares > 1:
        # Left to the loop, every thread would wait for every page of the outputs.
        size = 8 * core.batch.count // shares
        for output in range(core.output_count):
            populate(ints(core.batch.outputs)[output] + share * size, size)
    stepping.step(core, lane, start, stop)


@entry
def _settle(core: Core, stepped: bool) -> None:
    if stepped:
        stepping.commit(core)
    else:
        order.retract(core)
    stepping.forget_unused_keys(core)


def address(array: NDArray[Any] | None) -> int:
    """Where an array's data is. The caller keeps the array alive."""
    return 0 if array is None else int(array.__array_interface__["data"][0])


def addresses(arrays: Sequence[NDArray[Any]]) -> NDArray[np.int64]:
    """A table of where each array's data is."""
    return np.array([address(array) for array in arrays], np.int64)


class Stamps(NamedTuple):
    """A column of times."""

    values: Times
    scale: int = 1
    """The nanoseconds in a unit of the values. It is 1 if any is `NO_TIME`."""
    ascending: bool = False
    """True only if none is missing or earlier than the one before."""


class Machine:
    """The state of every key, and the program that steps it."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._program, parameters = compile_plan(plan)
        self.core = core = owned(Core, self)
        self._lanes = [core.lane]
        _acquire.compiled()  # now, and not at a flush on an event loop
        symbols.seed(core.keys)
        self.labels = LabelTable(core.labels, any(node.kind is LABEL for node in plan.nodes))
        self._parameters = np.array([self._word(p) for p in parameters], np.int64)
        core.parameters = address(self._parameters)
        core.loop = self._program.loop.address
        core.fresh_block = self._program.fresh_block.__index__()
        core.block_size = self._program.block_size
        core.output_count = len(plan.outputs)
        core.keyed = bool(plan.key_fields)
        core.drops_late = plan.options.policy != OutOfOrderPolicy.Error

    def _word(self, parameter: Parameter) -> int:
        if isinstance(parameter, Labels):
            return address(self.labels.constant_set(parameter.values))
        if isinstance(parameter, Label):
            parameter = float(self.labels.constant(parameter.value))
        if isinstance(parameter, float):
            return int(np.float64(parameter).view(np.int64))
        return parameter.nanoseconds if isinstance(parameter, Span) else parameter

    def refusal(self, status: int) -> GraphStateError:
        """Why a graph of this status takes no input."""
        return GraphStateError(_REFUSALS.get(status, _REFUSALS[BUSY]))

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Use the graph alone. It is left broken if a step has begun and not ended."""
        core = self.core
        status = _acquire(core)
        if status != READY:
            raise self.refusal(status)
        self._outcome = READY
        try:
            yield
        finally:
            core.status = self._outcome

    def has_gaps(self, output: int) -> bool:
        """Whether an output may have been absent in the last batch."""
        return any(lane.gaps >> min(output, 62) & 1 for lane in self._lanes)

    def finish(self, flush: bool) -> None:
        """Say that the rows of a step have been made, and whether the input ends here."""
        self._outcome = FLUSHED if flush else READY

    @contextlib.contextmanager
    def batch(self) -> Iterator["OpenBatch"]:
        """Read, admit and step a batch. An error before the step leaves the graph as it was."""
        with self.held():
            batch = OpenBatch(self)
            try:
                yield batch
            finally:
                if self._outcome != BROKEN:
                    _settle(self.core, batch.stepped)
                    self.labels.collect()

    def step(self, slots: Slots | None) -> None:
        """Step the admitted batch. The graph counts as broken until `finish`."""
        count = self.core.batch.count
        shares = min(self.plan.options.lanes, self.core.keys.count, count // ROWS_PER_THREAD) or 1
        self._lanes += [owned(Lane, self) for _ in range(len(self._lanes), shares)]
        step, core, lanes = _step.compiled(), self.core, self._lanes
        self._outcome = BROKEN
        for lane in lanes:
            lane.gaps = 0
        if shares > 1 and slots is not None:
            core.group_shift, members = divide_keys(slots, core.keys.count, shares)
            for lane, groups in zip(lanes, members, strict=False):
                lane.share = address(groups)
        try:
            share_out(lambda n, *rows: step(core, lanes[n], n, shares, *rows), shares, 0, count)
        finally:
            core.lane.share = 0


class OpenBatch:
    """A batch on its way through a machine. It keeps the arrays that compiled code points to."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._batch = machine.core.batch
        self._batch.slots = 0
        self.slots: Slots | None = None
        self.stepped = False

    def admit(self, count: int, slots: Slots | None, times: Stamps | None) -> int:
        """Mark the late records in `self.slots`, or give the index of one that is refused."""
        core, batch = self._machine.core, self._batch
        batch.count, batch.latest, batch.late = count, core.latest, 0
        in_order = times is None or not count
        if times and count and times.ascending and (slots is None or slots[-1] >= 0):
            in_order = int(times.values[0]) * times.scale >= core.latest
            batch.latest = int(times.values[-1]) * times.scale
        self.slots = np.zeros(count, np.int32) if slots is None and not in_order else slots
        self._times = times
        batch.slots = address(self.slots)
        batch.times, batch.scale = (address(times.values), times.scale) if times else (0, 1)
        refused: int = _admit(core, in_order)
        return refused

    def step(self, inputs: Sequence[Floats]) -> list[Floats]:
        """Step the records, and give each output's values."""
        outputs = [np.empty(self._batch.count) for _ in self._machine.plan.outputs]
        self._arrays = inputs, outputs, addresses(inputs), addresses(outputs)
        self._batch.inputs, self._batch.outputs = map(address, self._arrays[2:])
        self._machine.step(self.slots)
        self.stepped = True
        return outputs
