"""Starts and stops one reactor: loads its state, starts its accumulators and runs its tasks."""

import asyncio
import contextlib
import copy
import functools
import math
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any

from tflo.reactor.api.accumulators import Accumulator, AccumulatorContext
from tflo.reactor.api.specs import ReactorSpec
from tflo.reactor.api.window_accumulator import WindowAccumulator
from tflo.reactor.dag.graph_builder import ComputationGraphBuilder
from tflo.reactor.encoding import encode
from tflo.reactor.persistence.journal import Journal, StoreThread
from tflo.reactor.runtime.checkpointer import Checkpointer
from tflo.reactor.runtime.diagnosis import causes
from tflo.reactor.runtime.executor import Executor
from tflo.reactor.runtime.fire_log import Subscription
from tflo.reactor.runtime.migration import Migration
from tflo.reactor.runtime.reactor_core import ReactorCore
from tflo.reactor.runtime.sink_subscription import SinkSubscription
from tflo.reactor.sinks.delivery import Sink
from tflo.reactor.state.fires import Fire
from tflo.reactor.state.ledger import (
    COMMAND,
    EVENT,
    EXPIRE,
    FEEDS,
    FLUSH,
    HEARTBEAT,
    LIMITS,
    PAUSE,
    SEEN,
    Entry,
    log,
)
from tflo.service import wall_clock
from tflo.service.errors import ReactorError, describe
from tflo.service.health import Health
from tflo.service.signals import back_off, cancel, pass_on_cancellation, seconds

_START_SECONDS = 60.0
"""For so long after a reactor has started, a new sink is taken to be part of its start."""


class Reactor(ReactorCore):
    """One run of a reactor, from `load` to `stop`. An upgrade makes a new one."""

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
        self._outline: dict[str, list[Any]] = {}
        """Each accumulator's kind and, for a window, an instance that has taken no event."""
        self._checkpoints: dict[str, Any] = {}
        """What `load` has found for each accumulator's `init`."""
        self._replayed, self._is_new = 0, False
        self._layouts_entry: Entry | None = None
        self._fires_before_start, self._start_ends = 0, math.inf
        self.save_error: str | None = None
        """After `stop`, why the last checkpoint was not saved, if it was not."""
        self.predecessor: Reactor | None = None
        """After an upgrade, the stopped version, until this one's accumulators have started."""
        self._handed_over: Any = None
        """With no store, the state that this run was given, until it has a state of its own."""

    @property
    def health(self) -> Health:
        """How the reactor is doing now."""
        if self.has_ended:
            return Health.Stopped
        if not self.is_open:
            return Health.Warming if self.is_loaded else Health.Starting
        return Health.Degraded if any(causes(self)) else Health.Live

    def subscribe(self, name: str, function: Callable[[Fire], Any] | Sink) -> None:
        """Start a subscription. It replaces any of that name, and goes on from its position."""
        if isinstance(old := self.subscriptions.get(name), SinkSubscription):
            old.save_progress()
        first = 0
        if isinstance(function, Sink):  # It must not page for the past, nor miss the first fires.
            is_starting = time.monotonic() < self._start_ends
            first = self._fires_before_start if is_starting else self.fires.length
        position = self.ledger.subscribers.get(name, first)
        if old:
            old.task.cancel()
            position = old.position
        self.submit_at_once([SEEN, name, position, self.ledger.read_ahead.get(name)])
        if isinstance(function, Sink):
            self.subscriptions[name] = SinkSubscription(self, name, function, position)
        else:
            progress = functools.partial(self.on_progress, name)
            self.subscriptions[name] = Subscription(self.fires, function, position, progress, self)

    def retire(self, name: str) -> None:
        """End a subscription that a new version lacks, but keep the backlog of a sink."""
        if isinstance(sink := self.subscriptions[name], SinkSubscription):
            sink.save_progress()
            self.submit_at_once([SEEN, name, sink.position, sink.saved_progress])
            self.subscriptions.pop(name).task.cancel()
            self.ledger.absent_since[name] = self._fires_before_start
        if not self.is_owed_fires(name):
            self.unsubscribe(name)

    async def check(self) -> None:
        """Compile what the accumulators need, so that a fault shows before anything is stopped."""
        for name, accumulator in self.ledger.accumulators.items():
            trial = copy.copy(accumulator)  # The old version may be using an instance.
            await trial.prepare(None)
            is_window = isinstance(trial, WindowAccumulator)
            self._outline[name] = [accumulator.kind, trial if is_window else None]
            if hasattr(accumulator, "backend"):
                accumulator.backend()

    async def check_upgrade(self, old: "Reactor") -> None:
        """Raise FingerprintMismatch, while `old` still runs, if its windows cannot go on here."""
        saved = {
            name: [kind, empty and await asyncio.to_thread(empty.checkpoint)]
            for name, (kind, empty) in old._outline.items()
        }
        trials = {name: copy.copy(a) for name, a in self.ledger.accumulators.items()}
        migration = Migration(self.spec.name, trials, saved, reset_changed=False)
        await migration.prepare(only_windows=True)

    async def load(self, store: StoreThread | None, state: Any, reset_changed: bool) -> None:
        """Load the state from the store, or take the given one if there is no store.

        Nothing is written before `start`, so a refusal leaves the state as it was.
        """
        ledger, entries = self.ledger, list[Entry]()
        if store:
            self.fires.journal = self.journal = Journal(
                store, self.spec.name, self.letters, self._wake_all
            )
            state, ledger.applied, entries = await self.journal.open()
            self.fires.length, self.fires.origin = self.journal.durable_fires, self.journal.origin
            # The replay makes the later dead letters again, perhaps under other ids.
            ledger.letters.has_store = True
            ledger.letters.changes.clear_from = state["ledger"]["next_id"] if state else 0
        elif state:
            self.fires.length, self._handed_over = state["fired"], state
            self.fires.origin = state["origin"]
        self._fires_before_start = self.fires.length
        for batch in ledger.batches.values():
            batch.buffer = []
        saved = state["accumulators"] if state else {}
        migration = Migration(self.spec.name, ledger.accumulators, saved, reset_changed)
        self._checkpoints = await migration.prepare(self.journal)
        for accumulator in ledger.accumulators.values():
            if store and hasattr(accumulator, "expect_checkpoints"):
                accumulator.expect_checkpoints()
        self._checkpointer.number_series(migration.saved_series(), migration.resumed)
        self._is_new = state is None
        # To a migration, whatever feeds an accumulator is an event.
        outline = [[EVENT, entry[1]] if entry[0] in FEEDS else entry for entry in entries]
        self._layouts_entry = migration.restore(ledger, state, outline)
        migration.log_changes()
        for entry in entries:  # These are looked for before the journal has been replayed.
            if entry[0] == SEEN:
                ledger.see(*entry[1:])
            elif entry[0] == PAUSE:
                ledger.is_paused = entry[1]
        ledger.absent_since = (
            dict.fromkeys(ledger.subscribers, self.fires.length) | ledger.absent_since
        )
        assert self.deferred is not None
        self.deferred.extend((entry, None) for entry in entries)
        self._replayed, self.is_loaded = len(entries), True

    def start(self) -> None:
        """Start the accumulators and the executor, after `load`."""
        criteria = self.ledger.criteria
        limits = criteria.declared_limits()
        if self._is_new or not self.journal:
            criteria.set_limits(limits, wall_clock.now())
        elif limits != criteria.limits or any(e[0] == LIMITS for e, _ in self.deferred or ()):
            self.submit([LIMITS, limits, wall_clock.now()])
        if self.journal and self._is_new:
            # Only a checkpoint records how the reactor that wrote a journal was declared.
            ledger = self.ledger.saved() | {"criteria": criteria.saved()}
            state = {"ledger": ledger, "accumulators": {}, "fired": 0}
            self.journal.save(0, encode(state))
        if self.journal and self._layouts_entry:
            self.submit(self._layouts_entry)
        self._spawn(self._initialise())
        self._spawn(self.executor.run())

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.append(asyncio.create_task(work))
        self._tasks[-1].add_done_callback(self._on_task_end)

    def _on_task_end(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            log.error("The reactor %r has stopped.", self.spec.name, exc_info=error)
            self._halt(error)
            self._wake_all()

    async def _initialise(self) -> None:
        """Start the accumulators, and apply the journal's entries and then those that are new."""
        await asyncio.gather(*map(self._init, self.ledger.accumulators))
        assert self.deferred is not None
        for _ in range(self._replayed):
            entry = self.deferred.popleft()[0]
            # `load` has applied the subscribers' positions and pauses, so these are only counted.
            self.ledger.apply([SEEN, None, None] if entry[0] in (SEEN, PAUSE) else entry)
        self.ledger.trusted_below = None
        self.has_replayed = self.letters.is_writable = True
        self.predecessor = None
        self.apply_deferred()
        for name, batch in self.ledger.batches.items():
            if (interval := batch.flush_interval) is not None:
                self._spawn(self._flush_every(name, seconds(interval, "flush_interval")))
        for name, accumulator in self.ledger.accumulators.items():
            if accumulator.heartbeat is not None:
                self._spawn(self._beat_every(name, accumulator.heartbeat))
        if self.spec.ttl:
            self._spawn(self._expire_every(min(self.spec.ttl / 2, 1.0)))
        if self.journal:
            await self._checkpointer.save(self.journal)
            self._spawn(self._checkpointer.run(self.journal))
        self.has_started, self._handed_over = True, None
        self._start_ends = time.monotonic() + _START_SECONDS
        self.report("", None)

    async def _init(self, name: str) -> None:
        context = AccumulatorContext(name, self.spec.name, self._checkpoints.pop(name, None))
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

    async def _beat_every(self, name: str, interval: float) -> None:
        while True:
            await asyncio.sleep(interval)
            # A heartbeat waits its turn, or it would find silent a key whose event is held back.
            if not self.is_stopped and (turn := self.senders.offer(name, [HEARTBEAT, name])):
                with contextlib.suppress(ReactorError):
                    await turn

    async def _expire_every(self, interval: float) -> None:
        while True:
            is_due = self.deferred is None and self.ledger.criteria.expired(wall_clock.now())
            if is_due:
                self.submit([EXPIRE])
            await asyncio.sleep(0.001 if is_due else interval)

    def catch_up(self) -> None:
        """Bring the accumulators up to date, even if that means waiting for a checkpoint's copy."""
        self._checkpointer.finish_copy()
        if self.deferred is not None:
            raise ReactorError(f"The accumulators of {self.spec.name!r} have not started yet.")

    def window_to_look_up(self, source: str) -> WindowAccumulator:
        """A source's window, which has every event that has been acknowledged."""
        self.serves_lookups = True
        old = self.predecessor and self.predecessor.windows.get(source)
        if old and not any(entry[0] in FEEDS for entry, _ in self.deferred or ()):
            return old
        if not self.peeks_during_copy:
            self.catch_up()
        return self.windows[source]

    def release_held_events(self) -> bool:
        """Take the events that wait for their time now, and return whether there were any."""
        if not self.has_started or self.health is Health.Stopped:
            return False
        self._burst.end()
        names = [name for name, window in self.windows.items() if window.holds_events]
        for name in names:
            self.submit([COMMAND, name, "release", []])
        return bool(names)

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
        if self.journal:
            self.journal.hurry()  # A checkpoint that is under way may be waiting for the store.
        if is_saving := bool(self.journal and save and self.has_started):
            self.save_error = "The time ran out."
        try:
            await cancel([*self._tasks, *(s.task for s in self.subscriptions.values())])
            if self.journal and is_saving:
                await self._save_last_checkpoint(self.journal)
            elif keep and not self.journal:
                return await self._checkpointer.capture() if self.has_started else self._handed_over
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

    async def _save_last_checkpoint(self, journal: Journal) -> None:
        if not journal.lost:
            self._checkpointer.expire_fires(journal)
            await self._checkpointer.save(journal)
            await journal.committed.until(lambda: journal.is_idle)
        self.save_error = str(journal.lost) if journal.lost else self._checkpointer.error
