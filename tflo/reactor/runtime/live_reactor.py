"""Starts and stops one reactor: loads its state, starts its accumulators and runs its tasks."""

import asyncio
import copy
from collections.abc import Coroutine, Mapping, Sequence
from typing import Any

from tflo.errors import FingerprintMismatch
from tflo.reactor.api.accumulators import Accumulator, AccumulatorContext
from tflo.reactor.api.specs import ReactorSpec
from tflo.reactor.dag.graph_builder import ComputationGraphBuilder
from tflo.reactor.encoding import encode
from tflo.reactor.persistence.journal import Journal, StoreThread
from tflo.reactor.runtime.checkpointer import Checkpointer
from tflo.reactor.runtime.executor import Executor
from tflo.reactor.runtime.reactor_core import ReactorCore
from tflo.reactor.state.ledger import FLUSH, SEEN, Entry, log
from tflo.service.errors import describe
from tflo.service.signals import back_off, cancel, pass_on_cancellation, seconds


class Reactor(ReactorCore):
    """One run of a reactor, from `start` to `stop`. An upgrade makes a new one."""

    def __init__(
        self,
        spec: ReactorSpec,
        graphs: Sequence[ComputationGraphBuilder],
        accumulators: Mapping[str, Accumulator],
        retention: int,
    ) -> None:
        super().__init__(spec, accumulators, retention)
        self.graphs, self.executor = graphs, Executor(self, graphs)
        self._checkpointer = Checkpointer(self)
        self._tasks: list[asyncio.Task[None]] = []

    async def check(self) -> None:
        """Compile what the accumulators need, so that a fault shows before anything is stopped."""
        for accumulator in self.ledger.accumulators.values():
            await copy.copy(accumulator).prepare(None)  # The old version may be using an instance.
            if hasattr(accumulator, "backend"):
                accumulator.backend()

    async def start(self, store: StoreThread | None, state: Any, reset_changed: bool) -> None:
        """Load the state from the store, or take the given one if there is no store. Then run."""
        ledger, entries = self.ledger, list[Entry]()
        if store:
            self.fires.journal = self.journal = Journal(store, self.spec.name, self._wake_all)
            state, ledger.applied, entries = await self.journal.open()
            self.fires.length = self.journal.durable_fires
        elif state:
            self.fires.length = state["fired"]
        for batch in ledger.batches.values():
            batch.buffer = []
        checkpoints = {}
        for name, accumulator in ledger.accumulators.items():
            kind, saved = (state["accumulators"] if state else {}).get(name, (None, None))
            is_same_kind = kind == accumulator.kind
            fits = await self._prepare(name, saved if is_same_kind else None, reset_changed)
            checkpoints[name] = saved if is_same_kind and fits else None
            if store and hasattr(accumulator, "expect_checkpoints"):
                accumulator.expect_checkpoints()
            if kind is not None and (not is_same_kind or (kind == "window" and not fits)):
                state["ledger"]["signature"] = None  # The journal's entries give other fires now.
        if state:
            ledger.restore(state["ledger"])
        for entry in entries:  # A subscriber may look for its position before these are applied.
            if entry[0] == SEEN:
                ledger.see(*entry[1:])
        assert self.deferred is not None
        self.deferred.extend((entry, None) for entry in entries)
        self.is_loaded = True
        if self.journal and state is None:
            # Only a checkpoint records how the reactor that wrote a journal was declared.
            self.journal.save(0, encode({"ledger": ledger.saved(), "accumulators": {}, "fired": 0}))
        self._spawn(self._initialise(checkpoints, len(entries)))
        self._spawn(self.executor.run())

    async def _prepare(self, name: str, checkpoint: Any, reset_changed: bool) -> bool:
        """Prepare an accumulator. Returns False if it had to start without its checkpoint."""
        try:
            await self.ledger.accumulators[name].prepare(checkpoint)
        except FingerprintMismatch as error:
            if not reset_changed:
                error.add_note(
                    f"To start {name!r} afresh instead, give the Runtime reset_changed=True."
                )
                raise
            log.warning("%r starts afresh. %s", name, error)
            await self.ledger.accumulators[name].prepare(None)
            return False
        return True

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.append(asyncio.create_task(work))
        self._tasks[-1].add_done_callback(self._on_task_end)

    def _on_task_end(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            log.error("The reactor %r has stopped.", self.spec.name, exc_info=error)
            self._halt(error)
            self._wake_all()

    async def _initialise(self, checkpoints: dict[str, Any], replayed: int) -> None:
        """Start the accumulators. The first `replayed` deferred entries are from the journal."""
        await asyncio.gather(*(self._init(name, saved) for name, saved in checkpoints.items()))
        assert self.deferred is not None
        for _ in range(replayed):
            entry = self.deferred.popleft()[0]
            # `start` has applied the subscribers' positions, so their entries are only counted.
            self.ledger.apply([SEEN, None, None] if entry[0] == SEEN else entry)
        self.ledger.trusted_below = None
        self.apply_deferred()
        for name, batch in self.ledger.batches.items():
            if (interval := batch.flush_interval) is not None:
                self._spawn(self._flush_every(name, seconds(interval, "flush_interval")))
        if self.journal:
            await self._checkpointer.save(self.journal)
            self._spawn(self._checkpointer.run(self.journal))
        self.has_started = True
        self.report("", None)

    async def _init(self, name: str, checkpoint: Any) -> None:
        context = AccumulatorContext(name, self.spec.name, checkpoint)
        for delay in back_off():
            try:
                await (self.ledger.accumulators[name].init(context) or asyncio.sleep(0))
            except (Exception, asyncio.CancelledError) as error:
                pass_on_cancellation(error)
                log.warning("The accumulator %r could not start, and will retry: %s", name, error)
                self.report(name, describe(error))
                await asyncio.sleep(delay)
            else:
                self.report(name, None)
                return

    async def _flush_every(self, name: str, interval: float) -> None:
        while True:
            await asyncio.sleep(interval)
            if self.ledger.batches[name].buffer:
                self.submit([FLUSH, name])

    async def flush(self) -> None:
        """Before a stop: end the batches, and let every fire that is due run."""
        if self.journal:
            self.journal.hurry()
        if self.has_started:
            async with self._checkpointer.lock:
                for name in self.ledger.batches:
                    self.submit([FLUSH, name])
            self.is_open |= not self.journal  # Without a store, fires that wait would be lost.
            self._wake_all()

    async def stop(self, *, save: bool, keep: bool = False) -> Any:
        """Stop at once, and release the store. With `keep` and no store, return the state."""
        self._burst.end()
        await cancel([*self._tasks, *(s.task for s in self.subscriptions.values())])
        try:
            if self.journal and save and self.has_started and not self.journal.lost:
                self._checkpointer.expire_fires(self.journal)
                await self._checkpointer.save(self.journal)
            elif keep and self.has_started and not self.journal:
                return await self._checkpointer.capture()
        finally:
            self.is_stopped = self.fires.closed = True
            self.senders.refuse(self.stopped_error())
            for answer in [*self.answers.values(), *(a for _, a in self.deferred or ())]:
                if answer and not answer.done():
                    answer.set_exception(self.stopped_error())
            self._wake_all()
            if self.journal:
                await self.journal.close(wait=save)
        return None
