"""What the tasks of a running reactor share: its state, and the ways to change that state."""

import asyncio
from collections import deque
from collections.abc import Mapping
from typing import Any

from tflo.reactor.api.accumulators import Accumulator
from tflo.reactor.api.specs import ReactorSpec
from tflo.reactor.api.window_accumulator import WindowAccumulator
from tflo.reactor.encoding import encode
from tflo.reactor.errors import SerializationError
from tflo.reactor.persistence.journal import Journal
from tflo.reactor.persistence.letter_table import LetterTable
from tflo.reactor.runtime.back_pressure import WaitingSenders
from tflo.reactor.runtime.bursts import Burst
from tflo.reactor.runtime.fire_log import FireLog, Subscriber
from tflo.reactor.state.deliveries import key_bytes
from tflo.reactor.state.fires import Fire
from tflo.reactor.state.ledger import (
    CLOCK,
    EVENT,
    EVENTS,
    OUTBOX,
    REFUSED,
    REJECT,
    SEEN,
    UNDELIVERED,
    Entry,
    Ledger,
)
from tflo.service import wall_clock
from tflo.service.errors import ReactorError, describe
from tflo.service.signals import Signal

Answer = asyncio.Future[Any] | None
"""Where to put the fire that an entry makes, once that fire has run."""
WAITING = "waiting"
"""The problem of an accumulator or source that has not started yet, and has not failed either."""
_MOST_UNSAVED = 100_000
_CLOCK_STEP = 1_000_000
"""The journal records the wall clock once it has moved by so many nanoseconds."""


class ReactorCore:
    """Takes entries, writes them to the journal and applies them to the ledger.

    An entry is applied at once, without waiting for the disk. A fire runs only when the entries
    that resolved it have been committed. Entries must not share anything that a sender may change.
    """

    def __init__(
        self, spec: ReactorSpec, accumulators: Mapping[str, Accumulator], retention: int
    ) -> None:
        self.spec, self.fires = spec, FireLog(spec.name, retention)
        self._ledger = Ledger(spec, accumulators)
        self._ledger.on_lost = self._halt
        self.windows = {n: a for n, a in accumulators.items() if isinstance(a, WindowAccumulator)}
        self._burst = Burst(self._submit_burst)
        self._letters = LetterTable(self._ledger.letters, spec.name)
        self.journal: Journal | None = None
        self.deferred: deque[tuple[Entry, Answer]] | None = deque()
        """The entries that wait while accumulators start or are being saved. Otherwise None."""
        self.senders = WaitingSenders(self._is_full, self.submit)
        self.answers: dict[int, asyncio.Future[Any]] = {}
        """For each manual fire that has not run yet, by its id, the future of its caller."""
        self.subscriptions: dict[str, Subscriber] = {}
        self.work, self.changed = Signal(), Signal()
        """The executor waits for `work`, and everything else for `changed`."""
        self.paused = self.is_loaded = self.has_replayed = False
        self.has_started = self.is_stopped = self.serves_lookups = False
        self.peeks_during_copy = False
        """Whether a checkpoint is being copied that lookups need not wait for. A lookup must see
        each event that has been acknowledged, so none is acknowledged until the copy has ended."""
        self.is_open = False
        """Whether fires may run. They may once every source has connected."""
        self.problems = {(name, False): WAITING for name in accumulators}
        """What is wrong with each accumulator (False) and with the source that it pulls (True)."""
        self.error: str | None = None
        self.awaited: dict[Fire, tuple[str, float]] = {}
        """For each fire that is inside an async graph, the graph's name and when it was entered."""
        self._stamped = -_CLOCK_STEP

    @property
    def ledger(self) -> Ledger:
        """The state, up to date with every event that has been taken."""
        if self._burst.source is not None:
            self._burst.end()
        return self._ledger

    @property
    def letters(self) -> LetterTable:
        """The dead letters, up to date like `ledger`."""
        self._burst.end()
        return self._letters

    @property
    def has_ended(self) -> bool:
        """Whether the reactor has been stopped, or has lost its store."""
        return self.is_stopped or bool(self.journal and self.journal.lost)

    def report(self, source: str, problem: str | None, pulled: bool = False) -> None:
        """Set or clear the problem of an accumulator or, if `pulled`, of the source it reads."""
        if problem is None:
            self.problems.pop((source, pulled), None)
        else:
            self.problems[source, pulled] = problem
        self.is_open |= self.has_started and not self.problems
        self._wake_all()

    def has_failed(self, source: str) -> bool:
        """Whether a pulled source has failed since it last worked."""
        return self.problems.get((source, True), WAITING) != WAITING

    def wake(self) -> None:
        """Let waiting senders, listeners and `idle` check again whether they can go on."""
        if self.senders.waiting:
            self.senders.advance()
        self.changed.wake()
        self.fires.grown.wake()

    def _wake_all(self) -> None:
        """Like `wake`, for a change that may also give the executor something to run."""
        if self.journal and self.journal.lost and not self.is_stopped:
            self._halt(self.journal.lost)
        self.work.wake()
        self.wake()

    def _halt(self, error: BaseException) -> None:
        self.error, self.is_stopped = describe(error), True
        self._burst.end()
        self.senders.refuse(self.stopped_error())

    def stopped_error(self) -> ReactorError:
        """The error for a caller who needs the reactor after it has stopped."""
        reason = f": {self.error}" if self.error else "."
        return ReactorError(f"The reactor {self.spec.name!r} has stopped{reason}")

    def _is_full(self, source: str) -> bool:
        if self.journal and self.journal.length - self.journal.durable >= _MOST_UNSAVED:
            return True
        waiting = len(self.ledger.formed) + len(self.deferred or ())
        return waiting >= self.spec.capacity or self.ledger.criteria.is_full(source)

    def has_room(self) -> bool:
        """Whether entries are applied at once, and the queue of fires is not full."""
        return self.deferred is None and self.ledger.queued < self.spec.capacity

    def submit(self, entry: Entry, answer: Answer = None) -> None:
        """Write an entry to the journal, and apply it as soon as the accumulators are free."""
        if self._burst.source is not None:
            self._burst.end()
        if abs((now := wall_clock.now()) - self._stamped) >= _CLOCK_STEP:
            self._stamp(now)
        if self.journal:
            self.journal.append(encode(entry))
        if self.deferred is not None:
            self.deferred.append((entry, answer))
        elif answer is None:
            self.ledger.apply(entry)
        else:
            self._apply(entry, answer)
        if self.work.waiters:
            self.work.wake()

    def _stamp(self, now: int) -> None:
        self._stamped = now
        if self.journal:
            self.journal.append(encode([CLOCK, now]))
        if self.deferred is None:
            self._ledger.apply([CLOCK, now])
        else:
            self.deferred.append(([CLOCK, now], None))

    def take(self, source: str, event: Any) -> asyncio.Future[None] | bool:
        """The fast way in for an event, for when the queues certainly have room.

        Returns False if the caller must submit an entry instead. With a journal, it is only for a
        window's events, and returns a future that is done once the event is durable.
        """
        burst, journal = self._burst, self.journal
        if source != burst.source or not burst.add(event):
            if burst.source is not None:
                burst.end()
            if self.deferred is not None or self.senders.waiting or self.is_stopped:
                return False
            ledger, criteria = self._ledger, self._ledger.criteria
            room = self.spec.capacity - len(ledger.formed) - len(criteria.ready)
            if room <= 0 or criteria.crowded:
                return False
            if not journal:
                if abs((now := wall_clock.now()) - self._stamped) >= _CLOCK_STEP:
                    self._stamp(now)
                ledger.event(source, event)
                if source in self.windows:
                    burst.begin(source, room - 1)
                if self.work.waiters:
                    self.work.wake()
                return True
            if source not in self.windows or self._is_full(source):
                return False
            burst.begin(source, room)
            if not burst.add(event):
                return False
        if not journal:
            return True
        durable: asyncio.Future[None] = asyncio.Future()
        burst.senders.append(durable)
        return durable

    def _submit_burst(
        self, source: str, events: list[Any], senders: list[asyncio.Future[None]]
    ) -> None:
        try:
            self.submit([EVENTS, source, events])
        except SerializationError as error:
            if len(events) > 1:  # Only the senders of the events at fault may get the error.
                for event, sender in zip(events, senders, strict=True):
                    self._submit_burst(source, [event], [sender])
            elif not senders[0].done():
                senders[0].set_exception(error)
        else:
            if self.journal:
                self.journal.notify(senders)
        self._wake_all()

    def submit_at_once(self, entry: Entry) -> None:
        """Like `submit`, for an entry that needs no accumulator and so is never deferred."""
        ledger = self.ledger  # Any burst goes into the journal first, as it is applied first.
        if self.journal:
            self.journal.append(encode(entry))
        ledger.apply(entry)

    def _apply(self, entry: Entry, answer: Answer) -> None:
        outcome = self.ledger.apply(entry)
        if answer is None or answer.done():
            return
        if isinstance(outcome, Fire):
            self.answers[outcome.id] = answer
        elif isinstance(outcome, Exception):
            answer.set_exception(outcome)
        else:
            answer.set_result(outcome)

    def apply_deferred(self) -> None:
        """Apply the entries that were deferred, and defer no more."""
        deferred, self.deferred, self.peeks_during_copy = self.deferred, None, False
        formed = len(self.ledger.formed)
        for entry, answer in deferred or ():
            self._apply(entry, answer)
        if self.journal and deferred:
            # Later entries have overtaken these, so their fires wait for the whole journal.
            for fire in [*list(self.ledger.formed)[formed:], *self.ledger.manual]:
                fire.needs = self.journal.length
        if self.journal:
            self.journal.wake()
        self._wake_all()

    async def durable(self) -> None:
        """Wait until every entry that has been submitted may be acknowledged."""
        self._burst.end()
        await self.reach(self.journal.length if self.journal else 0)

    async def reach(self, length: int) -> None:
        """Wait until the first `length` entries would survive a crash, and a lookup sees them."""
        if self.journal:
            await self.journal.reach(length)
        while self.peeks_during_copy:
            await self.changed.wait()

    def position_of(self, source: str) -> Any:
        """How many of a stream's messages have been taken and the last one's position, or None."""
        for entry, _ in reversed(self.deferred or ()):
            match entry:
                case kind, name, _, _, place if kind in (EVENT, REJECT) and name == source:
                    return place
        return self.ledger.positions.get(source)

    def refuse(self, name: str, fire: Fire, reason: str) -> None:
        """Make a dead letter of a fire that a sink did not take."""
        # The letter may be deferred, and the key's next delivery must not go unnoticed meanwhile.
        self.submit_at_once([REFUSED, name, key_bytes(fire.key)])
        self.submit([UNDELIVERED, name, fire.packed(), reason])

    def unsubscribe(self, name: str) -> None:
        """End a subscription. The fires that its sink was retrying become dead letters."""
        if subscription := self.subscriptions.pop(name, None):
            subscription.task.cancel()
        for position, packed_fire in list(self.ledger.deliveries.outbox.get(name, {}).items()):
            fire = Fire.unpacked(packed_fire, self.fires.origin)
            self.refuse(name, fire, "The subscription has ended.")
            self.submit_at_once([OUTBOX, name, position, None])
        self.submit_at_once([SEEN, name, None])
        self.work.wake()

    def is_owed_fires(self, name: str) -> bool:
        """Whether a sink that is not subscribed went before it had taken all of its fires."""
        ledger = self.ledger
        if name in self.subscriptions or name not in ledger.read_ahead:
            return False
        is_behind = ledger.subscribers[name] < ledger.absent_since.get(name, 0)
        return is_behind or bool(ledger.deliveries.outbox.get(name))

    def on_progress(self, name: str, position: int) -> None:
        """Save a subscriber's position."""
        if self.ledger.subscribers.get(name, position) < position:
            self.submit_at_once([SEEN, name, position])
        self._wake_all()

    def is_ahead_of_subscribers(self) -> bool:
        """Whether another fire would push out of memory one that a subscriber has yet to get."""
        if self.journal or not self.subscriptions:
            return False
        slowest = min(subscription.position for subscription in self.subscriptions.values())
        return self.fires.length - slowest >= self.fires.retention

    def is_idle(self) -> bool:
        """Whether nothing is left to run, besides what waits for another source or a resume."""
        if self.has_ended:
            return True
        ledger, subscriptions = self.ledger, self.subscriptions.values()
        due = not self.paused and (ledger.formed or ledger.criteria.ready or ledger.parked)
        held_up = self.is_ahead_of_subscribers() and any(s.error for s in subscriptions)
        return not (
            self.deferred
            or (due and not self.is_open)
            or ((due or ledger.manual) and not held_up)
            or (self.journal and not self.journal.is_idle)
            or not all(s.is_idle for s in subscriptions)
        )
