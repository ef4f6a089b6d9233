"""Takes a whole batch of records through a machine, over threads."""

import contextlib
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tflo.engine import admission, batch_steps, output_order, reorder_buffer
from tflo.engine.chains import Chain
from tflo.engine.state import BROKEN, FLUSHED, READY, Core, Worker
from tflo.errors import LimitError
from tflo.execution.machine import Machine, Part
from tflo.execution.stretches import Stretch, Stretches
from tflo.execution.threads import ROWS_PER_THREAD, Job, divide_keys, share_out, slices, take_jobs
from tflo.native.arena import empty, pool_free_pieces
from tflo.native.arrays import Floats, Ints, Slots, address, rows_at
from tflo.native.jit import entry, parallel_entry
from tflo.native.memory import call, ints
from tflo.native.vector import populate
from tflo.plan.triggers import Clock

MOST_ROWS = 1_000_000_000
_LONG_FRAME = 20_000
"""From so many rows on, it pays to set up the chains that are made for long frames."""


@parallel_entry
def _admit(core: Core, count: int, in_order: bool, ending: bool) -> int:
    batch_steps.add_blocks(core)
    admission.begin(core, count)
    batch, refused = core.batch, admission.ADMITTED
    if not in_order:
        refused = admission.admit(core)
    elif count and batch.times:
        batch.latest = ints(batch.times)[count - 1] * batch.scale
        if core.clock == Clock.SHARED:
            batch.watermark = batch.latest
    if ending:
        admission.admit_end(core)
    return refused


@parallel_entry
def _reorder(core: Core) -> None:
    reorder_buffer.reorder(core)


@parallel_entry
def _begin(core: Core, worker: Worker, share: int, shares: int) -> None:
    batch_steps.begin(worker)
    # Left to the stages, every thread would wait for every page of the outputs.
    size = 8 * core.batch.count // shares
    for column in range(core.column_count if shares > 1 else 0):
        populate(ints(core.batch.outputs)[column] + share * size, size)


@parallel_entry
def _step(core: Core, worker: Worker, chain: Chain, start: int, stop: int) -> None:
    worker.room = 0  # The columns may be laid out for another chain.
    call(core.loop, (core, worker, chain, start, stop))
    worker.room = 0
    if stop == core.batch.count:
        output_order.sort_worker(worker)
        worker.sorted = worker.ranks.count


@parallel_entry
def _take_in(core: Core, worker: Worker) -> None:
    batch_steps.take_in(core, worker)


@parallel_entry
def _conclude(core: Core, arrange: bool) -> None:
    batch_steps.conclude(core)
    if arrange:
        output_order.arrange(core)


@entry
def _commit(core: Core) -> None:
    batch_steps.commit(core)
    core.batch.slots = 0


@entry
def _tidy(core: Core, worker: Worker, is_first: bool) -> None:
    if is_first:
        admission.retract(core)
        batch_steps.forget_unused(core, core.keys.fresh)
        empty(core.released)
        empty(core.arranged)
        empty(core.events)
    batch_steps.forget_unused(core, worker.expired)
    empty(worker.events)
    empty(worker.ranks)
    empty(worker.rows)
    empty(worker.scratch)
    empty(worker.extras)
    empty(worker.taken)


class Stamps(NamedTuple):
    """A column of times."""

    values: Ints
    scale: int = 1
    """The nanoseconds in a unit of the values. It is 1 if any is `NO_TIME`."""
    ascending: bool = False
    """True only if none is missing or earlier than the one before."""


class OpenBatch:
    """A batch on its way through a machine. It keeps the arrays that compiled code points to."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._batch = machine.core.batch
        self._batch.slots = 0
        self._kept: list[object] = []
        self._workers = [machine.core.worker]
        self.slots: Slots | None = None
        self.report: Callable[[int, int], object] | None = None
        """Told how many items have been stepped, and of how many."""

    def admit(self, count: int, slots: Slots | None, times: Stamps | None, ending: bool) -> int:
        """Mark the late records in `self.slots`, or give the index of one that is refused."""
        core, batch, plan = self._machine.core, self._batch, self._machine.plan
        if count > MOST_ROWS:
            raise LimitError(f"A frame has at most {MOST_ROWS:,} rows. Run this one in parts.")
        sifted = slots is not None and count and (not plan.row_for_row or core.clock)
        unowned = int(np.count_nonzero(slots < 0)) if sifted and slots is not None else 0
        in_order = times is None or (
            times.ascending
            and not (core.buffers or core.max_jump or core.period or unowned)
            and (slots is None or slots[-1] >= 0)
            and int(times.values[0]) * times.scale >= core.latest
        )
        self.slots = np.zeros(count, np.int32) if slots is None and not in_order else slots
        clocks = times if in_order else Stamps(np.empty(count, np.int64)) if core.clock else None
        self._kept += [times, clocks]
        batch.slots = address(self.slots)
        batch.times, batch.scale = (address(times.values), times.scale) if times else (0, 1)
        batch.watermarks, batch.watermark_scale = (
            (address(clocks.values), clocks.scale) if clocks else (0, 1)
        )
        refused: int = _admit(core, count, in_order, ending)
        batch.unowned = unowned
        return refused

    def step(self, inputs: Sequence[Floats], arrange: bool) -> list[Floats]:
        """Step the items, and give the columns of the outputs that are values.

        The rows are arranged if they need to be, or if `arrange`.
        The graph counts as broken until `finish`.
        """
        machine, batch = self._machine, self._batch
        batch.inputs = self._table_of(inputs)
        machine.outcome = BROKEN
        if machine.core.buffers:
            _reorder(machine.core)
        columns = [np.empty(batch.count) for _ in range(machine.layout.columns)]
        batch.outputs = self._table_of(columns)
        self._step_workers(machine.core)
        arrange = arrange or not machine.plan.row_for_row
        if arrange or machine.core.clock:
            _conclude(machine.core, arrange)
        return columns

    def _table_of(self, arrays: Sequence[Floats]) -> int:
        table = array("q", map(address, arrays))
        self._kept += [arrays, table]
        return table.buffer_info()[0]

    def _step_workers(self, core: Core) -> None:
        count, machine = self._batch.count, self._machine
        shares = min(machine.plan.workers, count // ROWS_PER_THREAD) or 1
        if core.keyed or count < _LONG_FRAME:
            self._step_keys(core, min(shares, core.keys.count) or 1)
        else:
            # With late records to skip, the parts would each have to look after the clock.
            self._step_parts(core, 1 if self._batch.slots else shares)
        for worker in self._workers[1:]:
            _take_in(core, worker)
        if self.report:
            self.report(count, count)

    def _enlist(self, count: int) -> list[Worker]:
        self._workers = workers = self._machine.workers(count)
        for worker in workers if count > 1 else ():
            pool_free_pieces(worker.arena, workers[0].arena)
        return workers

    def _step_keys(self, core: Core, shares: int) -> None:
        """Give each thread a share of the keys."""
        count, step, workers = self._batch.count, _step.compiled(), self._enlist(shares)
        chain = self._machine.parts[0].chain if count >= _LONG_FRAME else core.chain
        if shares > 1:
            slots = self._batch.slots
            core.group_shift, members = divide_keys(slots, count, core.keys.count, shares)
            for worker, groups in zip(workers, members, strict=True):
                worker.share = address(groups)

        def work(share: int, start: int, stop: int) -> None:
            if start == 0:
                _begin(core, workers[share], share, shares)
            step(core, workers[share], chain, start, stop)

        try:
            share_out(work, shares, 0, count, self.report) if count else work(0, 0, 0)
        finally:
            for worker in workers:
                worker.share = 0

    def _step_parts(self, core: Core, shares: int) -> None:
        """Let threads take independent parts of the graph. One with no state is split by rows."""
        count, step, parts = self._batch.count, _step.compiled(), self._machine.parts
        if self._batch.slots and core.clock:
            parts = [Part(core.chain, 0, True)]
        has_idle_thread = shares > sum(part.has_state for part in parts) and not self.report
        if has_idle_thread and (stretches := Stretches(self._machine, count, shares)):
            self._step_stretches(core, stretches)
            return
        jobs = [
            Job(chain, *bounds, rows)
            for chain, rows, has_state in parts
            for bounds in slices(0, count, count if has_state else -(-count // shares))
        ]
        workers = self._enlist(min(shares, len(jobs)))
        for worker in workers:
            _begin(core, worker, 0, 1)
        take_jobs(lambda n, *job: step(core, workers[n], *job), jobs, len(workers), self.report)

    def _step_stretches(self, core: Core, stretches: Stretches) -> None:
        """Let each thread take a stretch of the rows through all parts of the graph."""
        step, parts, workers = _step.compiled(), self._machine.parts, self._enlist(stretches.shares)
        for worker in workers:
            _begin(core, worker, 0, 1)

        def step_each(some: list[Stretch]) -> None:
            def work(thread: int, index: int, start: int, stop: int) -> None:
                for part in parts:
                    step(some[index].core, workers[thread], part.chain, start, stop)

            rows = max(part.rows for part in parts)
            jobs = [Job(n, stretch.start, stretch.stop, rows) for n, stretch in enumerate(some)]
            take_jobs(
                work,
                jobs,
                len(jobs),
            )

        stretches.step(step_each)

    def taken(self) -> Ints:
        """A row of (slot, position) for each record that an operator has come to refer to."""
        return np.concatenate([rows_at(n.taken.data, n.taken.count, 16) for n in self._workers])

    def has_gaps(self, column: int) -> bool:
        """Whether a column may have an absent value."""
        return bool(self._workers[0].gaps >> min(column, 62) & 1)

    def finish(self) -> None:
        """Say that the rows have been made."""
        _commit(self._machine.core)
        self._machine.outcome = FLUSHED if self._batch.ending else READY

    def tidy(self) -> None:
        """Undo the admission if the batch was not stepped, and let go of what it took."""
        for worker in self._workers:
            _tidy(self._machine.core, worker, worker is self._workers[0])
        self._machine.labels.collect()


@contextlib.contextmanager
def open_batch(machine: Machine) -> Iterator[OpenBatch]:
    """Read, admit and step a batch. An error before the step leaves the graph as it was."""
    with machine.held():
        batch = OpenBatch(machine)
        try:
            yield batch
        finally:
            if machine.outcome != BROKEN:
                batch.tidy()
