"""One running reactor: its start, its way in for entries and its stop."""

import asyncio
import contextlib
import copy
import functools
from collections import deque
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any

from tflo.errors import FingerprintMismatch
from tflo.reactor.api.accumulators import Accumulator, AccumulatorContext
from tflo.reactor.api.specs import ReactorSpec
from tflo.reactor.dag.graph_builder import ComputationGraphBuilder
from tflo.reactor.persistence import encoding
from tflo.reactor.persistence.journal import Journal, StoreThread
from tflo.reactor.runtime.back_pressure import WaitingSenders
from tflo.reactor.runtime.bursts import Burst
from tflo.reactor.runtime.checkpointer import Checkpointer
from tflo.reactor.runtime.executor import Executor
from tflo.reactor.runtime.fire_log import FireLog, Subscription
from tflo.reactor.state.fires import Fire
from tflo.reactor.state.ledger import EVENT, FLUSH, REJECT, SEEN, Entry, Ledger, log
from tflo.service.errors import ReactorError, describe
from tflo.service.health import Health
from tflo.service.signals import Signal, back_off, pass_on_cancellation, seconds

_MOST_UNSAVED = 100_000


class Reactor:
    """Entries are written to the journal and applied at once. A fire waits for their commit."""

    def __init__(
        self,
        spec: ReactorSpec,
        graphs: Sequence[ComputationGraphBuilder],
        accumulators: Mapping[str, Accumulator],
        retention: int,
    ) -> None:
        self.spec, self.graphs = spec, graphs
        self._ledger = Ledger(spec, accumulators)
        self._burst = Burst(self._ledger, self._nudge)
        self.fires, self.executor = FireLog(retention), Executor(self, graphs)
        self.journal: Journal | None = None
        self.deferred: deque[tuple[Entry, Any]] | None = deque()
        """Entries that wait to be applied, while accumulators start or are being saved."""
        self.work, self.changed = Signal(), Signal()
        self.subscriptions: dict[str, Subscription] = {}
        self.paused = self.is_open = self.has_started = self.is_stopped = self._is_loaded = False
        self.problems: dict[tuple[str, bool], str] = {
            (name, False): "waiting" for name in accumulators
        }
        self.error: str | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self._checkpoints = Checkpointer(self)
        self.line = WaitingSenders(self._is_full, self.submit)

    @property
    def ledger(self) -> Ledger:
        """The state, with every event that has been taken."""
        if self._burst.source is not None:
            self._burst.end()
        return self._ledger

    @property
    def health(self) -> Health:
        """How it is doing now."""
        if self.is_stopped or (self.journal and self.journal.lost):
            return Health.Stopped
        if not self.is_open:
            return Health.Warming if self._is_loaded else Health.Starting
        failing = self.problems or self.error or (self.journal and self.journal.error)
        return Health.Degraded if failing else Health.Live

    def report(self, source: str, problem: str | None, pulled: bool = False) -> None:
        """Say how an accumulator, or the source that it pulls from, is doing."""
        if problem is None:
            self.problems.pop((source, pulled), None)
        else:
            self.problems[source, pulled] = problem
        self.is_open |= self.has_started and not self.problems
        self._nudge()

    def has_failed(self, source: str) -> bool:
        """Whether a source has failed since it was last well."""
        return self.problems.get((source, True), "waiting") != "waiting"

    def wake(self) -> None:
        """Let senders, listeners and `idle` look again."""
        if self.line.waiting:
            self.line.advance()
        self.changed.wake()
        self.fires.grown.wake()

    def _nudge(self) -> None:
        if self.journal and self.journal.lost and not self.is_stopped:
            self._halt(self.journal.lost)
        self.work.wake()
        self.wake()

    async def check(self) -> None:
        """Compile what the accumulators need, so that a fault shows before anything is stopped."""
        for accumulator in self.ledger.accumulators.values():
            await copy.copy(accumulator).prepare(None)  # An instance may be in use by another.
            if hasattr(accumulator, "backend"):
                accumulator.backend()

    async def start(self, store: StoreThread | None, state: Any, reset_changed: bool) -> None:
        """Load the state from the store or, if there is none, take the given one. Then run."""
        ledger, entries = self.ledger, list[Entry]()
        if store:
            self.fires.journal = self.journal = Journal(store, self.spec.name, self._nudge)
            state, ledger.applied, entries = await self.journal.open()
            self.fires.length = self.journal.durable_fires
        elif state:
            self.fires.length = state["fired"]
        own = {}
        for batch in ledger.batches.values():
            batch.buffer = []
        for name, accumulator in ledger.accumulators.items():
            kind, own[name] = (
                state["accumulators"].get(name, (None, None)) if state else (None, None)
            )
            fits = kind == accumulator.kind
            fits &= await self._take_up(name, own[name] if fits else None, reset_changed)
            if store and hasattr(accumulator, "check_saveable"):
                accumulator.check_saveable()
            if not fits:
                own[name] = None
                changed = kind is not None and (kind != accumulator.kind or kind == "window")
                if state and changed:
                    state["ledger"]["signature"] = None
        if state:
            ledger.restore(state["ledger"])
        for entry in entries:  # A subscriber may look for its position before these are applied.
            if entry[0] == SEEN:
                ledger.see(*entry[1:])
        assert self.deferred is not None
        self.deferred.extend((entry, None) for entry in entries)
        self._is_loaded = True
        if self.journal and state is None:
            # Without a checkpoint, nothing would tell how the reactor of a journal was declared.
            self.journal.save(
                0, encoding.encode({"ledger": ledger.saved(), "accumulators": {}, "fired": 0})
            )
        self._spawn(self._initialise(own, len(entries)))
        self._spawn(self.executor.run())

    async def _take_up(self, name: str, checkpoint: Any, reset_changed: bool) -> bool:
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
        self._tasks[-1].add_done_callback(self._on_end)

    def _on_end(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            log.error("The reactor %r has stopped.", self.spec.name, exc_info=error)
            self._halt(error)
            self._nudge()

    def _halt(self, error: BaseException) -> None:
        self.error, self.is_stopped = describe(error), True
        self._burst.end()
        self.line.refuse(ReactorError(f"The reactor {self.spec.name!r} has stopped: {self.error}"))

    async def _initialise(self, checkpoints: dict[str, Any], replayed: int) -> None:
        await asyncio.gather(*(self._init(name, saved) for name, saved in checkpoints.items()))
        assert self.deferred is not None
        for _ in range(replayed):
            entry = self.deferred.popleft()[0]
            self.ledger.apply([SEEN, None, None] if entry[0] == SEEN else entry)
        self.ledger.trusted_below = None
        self.catch_up()
        for name, batch in self.ledger.batches.items():
            if batch.flush_interval is not None:
                self._spawn(
                    self._flush_every(name, seconds(batch.flush_interval, "flush_interval"))
                )
        if self.journal:
            await self._checkpoints.save()
            self._spawn(self._checkpoints.run())
        self.has_started = True
        self.report("", None)

    async def _init(self, name: str, checkpoint: Any) -> None:
        for delay in back_off():
            try:
                outcome = self.ledger.accumulators[name].init(
                    AccumulatorContext(name, self.spec.name, checkpoint)
                )
                await (outcome or asyncio.sleep(0))
            except (Exception, asyncio.CancelledError) as error:
                pass_on_cancellation(error)
                log.warning(
                    "The accumulator %r could not start, and will try again: %s", name, error
                )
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

    def _is_full(self, source: str) -> bool:
        if self.journal and self.journal.length - self.journal.durable >= _MOST_UNSAVED:
            return True
        waiting = len(self.ledger.formed) + len(self.deferred or ())
        return waiting >= self.spec.capacity or self.ledger.criteria.is_full(source)

    def submit(self, entry: Entry, answer: "asyncio.Future[Any] | None" = None) -> None:
        """Change the state by an entry. `answer` gets the manual fire that it makes, once run."""
        if self.journal:
            self.journal.append(encoding.encode(entry))
        if self.deferred is not None:
            self.deferred.append((entry, answer))
        elif answer is None:
            self.ledger.apply(entry)
        else:
            self._apply(entry, answer)
        if self.work.waiters:
            self.work.wake()

    def take(self, source: str, event: Any) -> bool:
        """Apply an event at once or with its burst, if there is surely room and no journal."""
        if source == self._burst.source and self._burst.add(event):
            return True
        ledger, capacity = self.ledger if self._burst.source else self._ledger, self.spec.capacity
        if self.journal or self.deferred is not None or self.line.waiting or self.is_stopped:
            return False
        if (
            len(ledger.formed) >= capacity
            or len(ledger.criteria.ready) >= capacity
            or ledger.criteria.crowded
        ):
            return False
        ledger.event(source, event)
        if source in self._burst.sources:
            self._burst.begin(source, capacity - len(ledger.formed) - len(ledger.criteria.ready))
        if self.work.waiters:
            self.work.wake()
        return True

    def settle(self, entry: Entry) -> None:
        """As `submit`, for an entry that needs no accumulator and can pass those that wait."""
        if self.journal:
            self.journal.append(encoding.encode(entry))
        self.ledger.apply(entry)

    def _apply(self, entry: Entry, answer: "asyncio.Future[Any] | None") -> None:
        fire = self.ledger.apply(entry)
        if answer is not None and isinstance(fire, Fire):
            self.executor.answers[fire.id] = answer
        elif answer is not None and not answer.done():
            answer.set_result(None)

    def catch_up(self) -> None:
        """Apply the entries that were deferred."""
        deferred, self.deferred = self.deferred, None
        formed = len(self.ledger.formed)
        for entry, answer in deferred or ():
            self._apply(entry, answer)
        if (
            self.journal and deferred
        ):  # Others have passed them, so their own numbers are not known.
            for fire in [*list(self.ledger.formed)[formed:], *self.ledger.manual]:
                fire.needs = self.journal.length
        self._nudge()

    async def durable(self) -> None:
        """Wait until all that has been submitted would survive a crash."""
        if self.journal:
            await self.journal.reach(self.journal.length)

    def position_of(self, source: str) -> list[Any] | None:
        """How far a stream has been taken, counting the entries that wait."""
        waiting = (
            e for e, _ in reversed(self.deferred or ()) if e[0] in (EVENT, REJECT) and len(e) == 5
        )
        return next(
            (e[4] for e in waiting if e[1] == source and e[4]), self.ledger.positions.get(source)
        )

    def subscribe(self, name: str, function: Callable[[Fire], Any]) -> None:
        """Start a subscription, in place of any of that name."""
        position = self.ledger.subscribers.get(name, 0)
        if old := self.subscriptions.pop(name, None):
            old.task.cancel()
            position = old.position
        self.settle([SEEN, name, position])
        progress = functools.partial(self._progress, name)
        self.subscriptions[name] = Subscription(self.fires, function, position, progress, self)

    def _progress(self, name: str, position: int) -> None:
        if self.ledger.subscribers.get(name, position) < position:
            self.settle([SEEN, name, position])
        self._nudge()

    def is_ahead(self) -> bool:
        """Whether another fire would push out of memory one that a subscriber has yet to get."""
        if self.journal or not self.subscriptions:
            return False
        return (
            self.fires.length - min(s.position for s in self.subscriptions.values())
            >= self.fires.retention
        )

    def is_idle(self) -> bool:
        """Whether all that was sent has been acted on, or waits for its criterion or a resume."""
        if self.health is Health.Stopped:
            return True
        subscriptions = self.subscriptions.values()
        held_up = self.is_ahead() and any(s.error for s in subscriptions)
        unopened = (
            not self.is_open
            and not self.paused
            and (self.ledger.formed or self.ledger.criteria.ready)
        )
        return not (
            self.deferred
            or unopened
            or (self.executor.has_work() and not held_up)
            or (self.journal and not self.journal.is_idle)
            or not all(s.is_idle for s in subscriptions)
        )

    async def flush(self) -> None:
        """End the batches, and let all that is due run."""
        if self.journal:
            self.journal.hurry()
        if self.has_started:
            async with self._checkpoints.lock:
                for name in self.ledger.batches:
                    self.submit([FLUSH, name])
            self.is_open |= not self.journal  # Nothing would keep what waits for a source.
            self._nudge()

    async def stop(self, *, save: bool, keep: bool = False) -> Any:
        """Stop at once, and give up the claim. With `keep` and no store, give the state."""
        self._burst.end()
        tasks = [*self._tasks, *(s.task for s in self.subscriptions.values())]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        state = None
        try:
            if self.journal and save and self.has_started and not self.journal.lost:
                self._checkpoints.retain()
                await self._checkpoints.save()
            elif keep and self.has_started and not self.journal:
                state = await self._checkpoints.capture()
        finally:
            self.is_stopped = self.fires.closed = True
            self.line.refuse(
                ReactorError(f"The reactor {self.spec.name!r} stopped before it had room.")
            )
            waiting = [*self.executor.answers.values(), *(a for _, a in self.deferred or () if a)]
            for answer in waiting:
                with contextlib.suppress(asyncio.InvalidStateError):
                    answer.set_exception(
                        ReactorError(f"The reactor {self.spec.name!r} has stopped.")
                    )
            self._nudge()
            if self.journal:
                await self.journal.close(wait=save)
        return state
