"""Delivers a reactor's fires to a sink, so that a key that fails or is slow holds up no other.

A fire is *unsettled* until it is delivered, a dead letter, or in the ledger's *outbox*. A key's
fires move to the outbox when it fails, so that it does not pin the fire log. What is saved is how
far the log has been read, and the position of each key's first unsettled fire.
"""

import asyncio
import bisect
import itertools
import time
from collections import deque
from typing import Any

from tflo.reactor.runtime.fire_log import acting_for
from tflo.reactor.runtime.reactor_core import ReactorCore
from tflo.reactor.sinks.delivery import DeliveryError, Sink
from tflo.reactor.sinks.request_slots import SLOW_SECONDS, RequestSlots
from tflo.reactor.state.deliveries import key_bytes, overtaken_error
from tflo.reactor.state.fires import Fire
from tflo.reactor.state.ledger import DELIVERED, OUTBOX, SEEN, log
from tflo.service.errors import StoreError, describe
from tflo.service.signals import back_off, cancel, pass_on_cancellation

_MOST_KEYS = 5_000
"""With so many keys waiting the sink itself is down, and further fires wait in the fire log."""
_MOST_IN_MEMORY = 50_000
_ATTEMPTS_WITH_BACKLOG = 10
"""After so many failures in a row a key's backlog overflows, or it would pin the log for ever."""
_FEW_KEYS, _SAVING_SECONDS_PER_KEY = 16, 0.0002
"""Saving the progress takes time for each key, so with more than a few it is done less often."""


class _Lane:
    """One key's fires that wait for the sink, in order."""

    def __init__(self, key: Any) -> None:
        self.key = key
        self.fires: deque[tuple[int, Fire]] = deque()
        self.unsettled: deque[int] = deque()
        """The positions of those of `fires` that are not in the outbox."""
        self.backlog = self.backlog_start = 0
        """How many later fires are only in the fire log, and the position of the first of them."""
        self.is_slow = False


class SinkSubscription:
    """Has a task for each key with fires to deliver."""

    def __init__(self, reactor: ReactorCore, name: str, sink: Sink, position: int) -> None:
        self.function, self._reactor, self._name = sink, reactor, name
        self.position = self._cursor = position
        """Where in the fire log a restart goes on, and how far it has been read."""
        self.saved_progress = reactor.ledger.read_ahead.get(name, [position, []])
        self._read_before, self._first_unsettled = (
            self.saved_progress[0],
            set(self.saved_progress[1]),
        )
        self._unfinished_keys: set[Any] = set()
        """Below `_read_before`, an earlier run has settled the fires of all but these keys."""
        self._lanes: dict[Any, _Lane] = {}
        self._in_memory = self._backlog = 0
        self._failing: dict[Any, str] = {}
        self._own_error: str | None = None
        self._adopted: set[int] = set()
        """The positions in the outbox whose fires are in lanes."""
        self._tasks: set[asyncio.Task[None]] = set()
        self._slots = RequestSlots(sink.concurrency)
        self._is_held_up = False
        self._saving: asyncio.Handle | None = None
        self._replays_seen = -1
        self.task = asyncio.get_running_loop().create_task(self._run())

    @property
    def lag(self) -> int:
        """How many fires have yet to be delivered."""
        unread = self._reactor.fires.length - self._cursor
        return unread + self._backlog + self._in_memory - len(self._adopted) + len(self._outbox)

    @property
    def oldest(self) -> Fire | None:
        """The fire that has waited longest, of the keys that are not failing and not replayed."""
        firsts = (
            lane.fires[0]
            for key, lane in self._lanes.items()
            if lane.fires and key not in self._failing
        )
        return min((fire for at, fire in firsts if at >= 0), key=lambda f: f.time, default=None)

    @property
    def error(self) -> str | None:
        """Why a key is failing, or the sink as a whole."""
        return next(iter(self._failing.values()), self._own_error)

    @property
    def is_idle(self) -> bool:
        """Whether every fire is delivered, or is waiting for a retry."""
        has_read = self._cursor >= self._reactor.fires.length or self._is_held_up
        is_waiting = has_read and not self._has_replays() and len(self._failing) == len(self._lanes)
        return (
            (is_waiting and not self._saving) or self.task.done() or not self._reactor.has_started
        )

    @property
    def _outbox(self) -> dict[int, bytes]:
        return self._reactor.ledger.deliveries.outbox.get(self._name, {})

    def _has_replays(self) -> bool:
        return self._replays_seen != self._reactor.ledger.deliveries.redeliveries

    async def _run(self) -> None:
        reactor = self._reactor
        acting_for.set(reactor)
        await reactor.changed.until(lambda: reactor.has_started)
        try:
            async with self.function.connect() as self._deliver:
                try:
                    await self._follow()
                finally:
                    await cancel(list(self._tasks))
        except Exception as error:
            log.exception("The sink %r has stopped.", self._name)
            self._own_error = describe(error)
        finally:
            self.save_progress()

    async def _read(self, position: int) -> tuple[int, list[Fire]]:
        while True:
            try:
                found = await self._reactor.fires.read(position)
            except StoreError as error:
                self._own_error = describe(error)
                await asyncio.sleep(1)
            else:
                self._own_error = None
                return found

    async def _follow(self) -> None:
        fires = self._reactor.fires
        while True:
            await fires.grown.until(lambda: self._cursor < fires.settled or self._has_replays())
            self._adopt_outbox()
            self._cursor, more = await self._read(self._cursor)
            for fire in more:
                if not (self._was_settled(fire) or self._cursor in self._adopted or fire.failed):
                    await self._take(fire)
                self._cursor += 1
            self._on_progress()
            await asyncio.sleep(0)

    def _was_settled(self, fire: Fire) -> bool:
        """Whether an earlier run has settled the fire at the cursor."""
        if self._cursor >= self._read_before:
            return False
        if self._cursor in self._first_unsettled:
            self._unfinished_keys.add(fire.key)
        return fire.key not in self._unfinished_keys

    def _adopt_outbox(self) -> None:
        """Queue the fires that an earlier run left in the outbox, and replayed dead letters."""
        if not self._has_replays():
            return
        self._replays_seen = self._reactor.ledger.deliveries.redeliveries
        for position, data in self._outbox.items():
            if position not in self._adopted:
                self._adopted.add(position)
                self._in_memory += 1
                fire = Fire.unpacked(data, self._reactor.fires.origin)
                waiting = self._lane(fire.key).fires
                place = len(waiting)
                if position < 0:  # A replay goes before its key's later fires.
                    place = bisect.bisect(waiting, fire.id, key=lambda pair: pair[1].id)
                waiting.insert(place, (position, fire))

    def _lane(self, key: Any) -> _Lane:
        if key not in self._lanes:
            self._lanes[key] = _Lane(key)
            self._tasks.add(task := asyncio.create_task(self._empty_lane(self._lanes[key])))
            task.add_done_callback(self._tasks.discard)
        return self._lanes[key]

    def _has_room(self, lane: _Lane) -> bool:
        is_short = len(lane.fires) < self._reactor.spec.capacity
        return not lane.fires or (is_short and self._in_memory < _MOST_IN_MEMORY)

    async def _take(self, fire: Fire) -> None:
        key = fire.key
        while key not in self._lanes and len(self._lanes) >= _MOST_KEYS:
            self._is_held_up = True
            self._reactor.wake()
            await self._reactor.fires.grown.wait()
            self._is_held_up = False
        lane = self._lane(key)
        if lane.backlog or not self._place(lane, self._cursor, fire):
            if not lane.backlog:
                lane.backlog_start = self._cursor
            lane.backlog += 1
            self._backlog += 1

    def _place(self, lane: _Lane, position: int, fire: Fire) -> bool:
        """Queue a fire, or dead-letter a failing key's overflow. False leaves it in the log."""
        error = self._failing.get(lane.key)
        if self._has_room(lane):
            lane.fires.append((position, fire))
            self._in_memory += 1
            if error:
                self._hold(position, fire)
            else:
                lane.unsettled.append(position)
        elif error and lane.key is not None:
            self._reactor.refuse(self._name, fire, f"Too many fires wait for the sink. {error}")
        else:
            return False
        return True

    async def _read_backlog(self, lane: _Lane) -> None:
        """Place as many fires of a key's backlog as can be placed."""
        position, saved_key = lane.backlog_start, key_bytes(lane.key)
        while lane.backlog:
            cursor = self._cursor
            first, more = await self._read(position)
            for position, fire in enumerate(more, first):
                is_own = fire.key == lane.key or key_bytes(fire.key) == saved_key
                if is_own and not fire.failed and position not in self._adopted:
                    # The backlog's start must be a fire of this key, as a restart finds it by that.
                    lane.backlog_start = position
                    if not self._place(lane, position, fire):
                        return
                    lane.backlog -= 1
                    self._backlog -= 1
                    if not lane.backlog:
                        return
            if (position := first + len(more)) >= cursor == self._cursor:
                log.error("%d fires for the sink %r have left the log.", lane.backlog, self._name)
                self._backlog, lane.backlog = self._backlog - lane.backlog, 0
            await asyncio.sleep(0)

    def _hold(self, position: int, fire: Fire) -> None:
        self._adopted.add(position)
        self._reactor.submit_at_once([OUTBOX, self._name, position, fire.packed()])

    async def _empty_lane(self, lane: _Lane) -> None:
        while lane.fires or lane.backlog:
            if not lane.fires:
                await self._read_backlog(lane)
                self._on_progress()
                continue
            first = position, fire = lane.fires[0]
            if reason := await self._deliver_in_the_end(lane, position, fire):
                self._reactor.refuse(self._name, fire, reason)
            lane.fires.remove(first)  # A replay may have been put before it meanwhile.
            self._in_memory -= 1
            self._failing.pop(lane.key, None)
            if position in self._adopted:
                self._adopted.remove(position)
                self._reactor.submit_at_once([OUTBOX, self._name, position, None])
            else:
                lane.unsettled.popleft()
            self._on_progress()
        del self._lanes[lane.key]

    async def _attempt(self, lane: _Lane, fire: Fire) -> bool:
        slots, is_failing = self._slots, lane.key in self._failing
        async with slots.failing if is_failing else slots.slow if lane.is_slow else slots.healthy():
            began = time.monotonic()
            is_sent = await self._deliver(fire)
            lane.is_slow = time.monotonic() - began > SLOW_SECONDS
        return is_sent

    async def _deliver_in_the_end(self, lane: _Lane, position: int, fire: Fire) -> str | None:
        """Try a fire until it is delivered. If it never can be, return the reason."""
        book, delays, attempts = self._reactor.ledger.deliveries, back_off(), itertools.count(1)
        if position >= 0 or position not in book.forced:
            latest = book.latest_delivered(self._name, fire) if position < 0 else None
            latest = latest or fire.overtaken_by or 0
            if latest > fire.id:
                return overtaken_error(fire, latest)
        while True:
            try:
                is_sent = await self._attempt(lane, fire)
            except (Exception, asyncio.CancelledError) as error:
                pass_on_cancellation(error)
                failure = (
                    error if isinstance(error, DeliveryError) else DeliveryError(describe(error))
                )
            else:
                if is_sent and book.latest_delivered(self._name, fire) is not None:
                    entry = [DELIVERED, self._name, key_bytes(fire.key), fire.id]
                    self._reactor.submit_at_once(entry)
                return None
            if not (self.error or (failure.is_final and self._name in book.refused)):
                log.warning("The sink %r did not take fire %d. %s", self._name, fire.id, failure)
            if failure.is_final:
                return str(failure)
            for waiting in lane.fires if lane.unsettled else ():
                if waiting[0] not in self._adopted:
                    self._hold(*waiting)
            lane.unsettled.clear()
            self._failing[lane.key] = str(failure)
            if next(attempts) >= _ATTEMPTS_WITH_BACKLOG and lane.key is not None:
                await self._read_backlog(lane)
            self._on_progress()
            await asyncio.sleep(max(next(delays), failure.wait))

    def _on_progress(self) -> None:
        if not self._saving:
            delay = max(len(self._lanes) - _FEW_KEYS, 0) * _SAVING_SECONDS_PER_KEY
            self._saving = asyncio.get_running_loop().call_later(delay, self.save_progress)

    def save_progress(self) -> None:
        """Record what is settled, so that a restart delivers only the rest."""
        reactor = self._reactor
        if self._saving:
            self._saving.cancel()
            self._saving = None
        if self._cursor >= self._read_before and reactor.subscriptions.get(self._name) is self:
            firsts = [
                lane.unsettled[0] if lane.unsettled else lane.backlog_start
                for lane in self._lanes.values()
                if lane.unsettled or lane.backlog
            ]
            if (progress := [self._cursor, firsts]) != self.saved_progress:
                self.saved_progress, self.position = progress, min(firsts, default=self._cursor)
                reactor.submit_at_once([SEEN, self._name, self.position, progress])
        reactor.work.wake()
        reactor.wake()
