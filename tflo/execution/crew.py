"""Steps one scope's batch, shared between threads by key, by part of the graph or by rows."""

from collections.abc import Callable

from tflo.engine import batch_steps, output_order
from tflo.engine.chains import Chain
from tflo.engine.state import Core, Worker
from tflo.execution.keyspace import Keyspace, Part
from tflo.execution.stretches import Stretch, Stretches
from tflo.execution.threads import ROWS_PER_THREAD, Job, divide_keys, share_out, slices, take_jobs
from tflo.native.arena import pool_free_pieces
from tflo.native.arrays import address
from tflo.native.jit import parallel_entry
from tflo.native.memory import call, ints
from tflo.native.vector import populate

_LONG_FRAME = 20_000
"""From so many rows on, it pays to set up the chains that are made for long frames."""

Report = Callable[[int, int], object]
"""Told how many items have been stepped, and of how many."""


@parallel_entry
def _begin(core: Core, worker: Worker, share: int, shares: int) -> None:
    batch_steps.begin(worker)
    # Left to the stages, every thread would wait for every page of the outputs.
    size = 8 * core.batch.count // shares
    for column in range(core.column_count if shares > 1 and not core.batch.placing else 0):
        populate(ints(core.batch.outputs)[column] + share * size, size)


@parallel_entry
def _step(core: Core, worker: Worker, chain: Chain, start: int, stop: int) -> None:
    call(core.loop, (core, worker, chain, start, stop))
    if stop == core.batch.count:
        output_order.sort_worker(worker)
        worker.sorted = worker.ranks.count


@parallel_entry
def _take_in(core: Core, worker: Worker) -> None:
    batch_steps.take_in(core, worker)


class Crew:
    """The workers that step the batch in hand through one scope."""

    def __init__(self, keyspace: Keyspace, report: Report | None = None) -> None:
        self._keyspace, self._batch, self._report = keyspace, keyspace.core.batch, report
        self.workers = [keyspace.core.worker]

    def step(self, threads: int) -> None:
        """Step the scope's batch on at most so many threads."""
        core, count = self._keyspace.core, self._batch.count
        shares = min(threads, count // ROWS_PER_THREAD) or 1
        if core.keyed or count < _LONG_FRAME or self._batch.lookups:
            self._step_keys(core, min(shares, core.keys.count) or 1)
        else:
            # With late records to skip, the parts would each have to look after the clock.
            self._step_parts(core, 1 if self._batch.slots else shares)
        for worker in self.workers[1:]:
            _take_in(core, worker)

    def _enlist(self, count: int) -> list[Worker]:
        self.workers = workers = self._keyspace.workers(count)
        for worker in workers if count > 1 else ():
            pool_free_pieces(worker.arena, workers[0].arena)
        return workers

    def _step_keys(self, core: Core, shares: int) -> None:
        """Give each thread a share of the keys."""
        count, step, workers = self._batch.count, _step.compiled(), self._enlist(shares)
        chain = core.lookup_chain if self._batch.lookups else core.chain
        if count >= _LONG_FRAME and not self._batch.lookups:
            chain = self._keyspace.parts[0].chain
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
            share_out(work, shares, 0, count, self._report) if count else work(0, 0, 0)
        finally:
            for worker in workers:
                worker.share = 0

    def _step_parts(self, core: Core, shares: int) -> None:
        """Let threads take independent parts of the graph. One with no state is split by rows."""
        count, step, parts = self._batch.count, _step.compiled(), self._keyspace.parts
        if self._batch.slots and core.clock:
            parts = [Part(core.chain, 0, True)]
        has_idle_thread = shares > sum(part.has_state for part in parts) and not self._report
        if has_idle_thread and (stretches := Stretches(self._keyspace, count, shares)):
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
        take_jobs(lambda n, *job: step(core, workers[n], *job), jobs, len(workers), self._report)

    def _step_stretches(self, core: Core, stretches: Stretches) -> None:
        """Let each thread take a stretch of the rows through all parts of the graph."""
        step, parts, workers = (
            _step.compiled(),
            self._keyspace.parts,
            self._enlist(stretches.shares),
        )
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
