"""Decides when a reactor's state is checkpointed, and writes it."""

import asyncio
import contextlib
import contextvars
import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping
from concurrent import futures
from typing import TYPE_CHECKING, Any

from tflo.reactor.api.window_accumulator import WindowAccumulator
from tflo.reactor.encoding import encode
from tflo.reactor.persistence.journal import Journal
from tflo.reactor.runtime.reactor_core import ReactorCore
from tflo.reactor.state.ledger import log
from tflo.service.errors import StoreError, describe

if TYPE_CHECKING:
    from tflo.reactor.persistence.reactor_store import Part

_CHECKPOINT_SECONDS = 1.0
_CHECKPOINT_SHARE = 0.04
"""At most this share of the time goes to checkpoints."""
_SHARE_WITH_LOOKUPS, _LONGEST_WITH_LOOKUPS = 0.003, 120.0
"""With lookups, senders wait for a copy. So checkpoints are rarer, up to so many seconds apart."""
_ABSENCE = 10_000
"""For so many fires, the fire log is still kept for a subscriber that the app lacks."""
_BUFFER_BYTES = 32 << 20
"""Parts up to this size in all wait in memory, so that the reactor does not wait for the disk."""


class Checkpointer:
    """Copies the state of one reactor in a thread, while the reactor goes on taking entries.

    With a store, a window saves only its keys that have changed, as parts. They are numbered within
    the window's *series*, and the checkpoint says which of them it needs.
    """

    def __init__(self, reactor: ReactorCore) -> None:
        self._reactor = reactor
        self.lock = asyncio.Lock()
        """Held while the state is being copied."""
        self.error: str | None = None
        """Why the last checkpoint could not be made, if it could not."""
        self._covered = 0
        """How many entries of the journal the last copy includes."""
        self._series: dict[str, int] = {}
        self._buffer: list[Part] = []
        self._needed: dict[int, range] | None = None
        """The parts of the last checkpoint that the journal was given, in each series."""
        self._deleted_below: dict[int, int] | None = None
        self._copying: futures.Future[Any] | None = None
        self._loop_is_blocked = threading.Event()

    def number_series(self, saved: Mapping[str, int], resumed: Collection[str]) -> None:
        """Let the `resumed` windows go on in their `saved` series, and give the others their own.

        A new series is none of the saved ones, whose parts are needed until the next checkpoint.
        """
        unused = (number for number in itertools.count() if number not in saved.values())
        self._series = {
            name: saved[name] if name in saved and name in resumed else next(unused)
            for name in self._reactor.windows
        }

    async def capture(self, convert: Callable[[Any], Any] = lambda state: state) -> Any:
        """All state, converted in a thread. Entries that come meanwhile are applied afterwards."""
        reactor = self._reactor
        async with self.lock:
            state: dict[str, Any] = {
                "ledger": reactor.ledger.saved(),
                "fired": reactor.fires.length,
            }
            state["origin"], ledger = reactor.fires.origin, reactor.ledger
            reactor.deferred = deque()
            reactor.peeks_during_copy = reactor.serves_lookups and reactor.journal is not None
            self._covered = reactor.journal.length if reactor.journal else 0

            loop = asyncio.get_running_loop()

            def whole() -> Any:
                # Only deferred entries change the keys, so they can be copied off the event loop.
                state["ledger"]["criteria"] = ledger.criteria.saved(
                    encode if reactor.journal else None
                )
                layouts = {name: w.layout.saved() for name, w in reactor.windows.items()}
                own = {
                    name: [accumulator.kind, self._checkpoint_of(name, loop)]
                    for name, accumulator in ledger.accumulators.items()
                }
                return convert({**state, "accumulators": own, "layouts": layouts})

            thread = futures.ThreadPoolExecutor(1, "tflo-checkpoint")
            self._copying = thread.submit(contextvars.copy_context().run, whole)
            thread.shutdown(wait=False)
            saving = asyncio.wrap_future(self._copying)
            try:
                return await asyncio.shield(saving)
            finally:
                await asyncio.wait([saving])
                self.finish_copy()

    def finish_copy(self) -> None:
        """Block until any copy that is under way has ended, and apply the deferred entries."""
        copying, self._copying = self._copying, None
        if copying is not None:
            self._loop_is_blocked.set()
            futures.wait([copying])
            self._loop_is_blocked.clear()
            self._reactor.apply_deferred()

    def _checkpoint_of(self, name: str, loop: asyncio.AbstractEventLoop) -> Any:
        accumulator, journal = self._reactor.ledger.accumulators[name], self._reactor.journal
        if not (journal and isinstance(accumulator, WindowAccumulator)):
            return accumulator.checkpoint()
        series = self._series[name]

        def put(number: int, data: bytes) -> None:
            self._buffer.append((series, number, data))
            if sum(len(part[2]) for part in self._buffer) > _BUFFER_BYTES:
                emptying = asyncio.run_coroutine_threadsafe(self._empty_buffer(journal), loop)
                while not self._loop_is_blocked.is_set():  # If it is, the parts stay in memory.
                    with contextlib.suppress(TimeoutError):
                        return emptying.result(0.005)
            return None

        head = accumulator.write_parts(put)
        return {"series": series, "first": head.first, "end": head.end, "head": head.data}

    async def _empty_buffer(self, journal: Journal) -> None:
        parts, self._buffer = self._buffer, []
        await journal.put_parts(parts)

    async def save(self, journal: Journal) -> float:
        """Give the journal a checkpoint. Returns for how many seconds entries were deferred."""

        def encoded(state: dict[str, Any]) -> tuple[bytes, dict[int, range]]:
            heads = (state["accumulators"][name][1] for name in self._series)
            return encode(state), {h["series"]: range(h["first"], h["end"]) for h in heads}

        started, self._needed = time.perf_counter(), None
        try:
            state, needed = await self.capture(encoded)
            took = time.perf_counter() - started
            await self._empty_buffer(journal)
        except Exception as error:  # The journal still has everything, so nothing is lost.
            log.error("The reactor %r cannot be checkpointed: %s", self._reactor.spec.name, error)
            self.error = self._reactor.error = describe(error)
            return time.perf_counter() - started
        journal.save(self._covered, state)
        self._needed, self.error, self._reactor.error = needed, None, None
        return took

    async def _delete_obsolete_parts(self, journal: Journal) -> None:
        """Once the last checkpoint is durable, delete older parts and those that a crash left."""
        await journal.committed.until(lambda: not journal.has_unsaved_checkpoint)
        if self._needed is None:
            return
        firsts = {series: numbers.start for series, numbers in self._needed.items()}
        if firsts != self._deleted_below:
            with contextlib.suppress(StoreError):  # Commits report it, and this is tried again.
                await journal.delete_parts(self._needed)
                self._deleted_below = firsts

    async def run(self, journal: Journal) -> None:
        """Save a checkpoint whenever one is due, until cancelled."""
        took = 0.0
        while True:
            await self._delete_obsolete_parts(journal)
            await asyncio.sleep(pause := max(_CHECKPOINT_SECONDS, took / _CHECKPOINT_SHARE))
            if self._reactor.serves_lookups:
                await asyncio.sleep(min(took / _SHARE_WITH_LOOKUPS, _LONGEST_WITH_LOOKUPS) - pause)
            if journal.length > self._covered:
                self.expire_fires(journal)
                took = await self.save(journal)

    def expire_fires(self, journal: Journal) -> None:
        """Let the journal delete the fires beyond the retention that every subscriber has had."""
        reactor, fires, ledger = self._reactor, self._reactor.fires, self._reactor.ledger
        # A subscriber that is only late to subscribe, or is left out for one run, loses nothing.
        for name in ledger.subscribers.keys() - reactor.subscriptions.keys():
            if fires.length - ledger.absent_since.setdefault(name, fires.length) > _ABSENCE:
                log.warning(
                    "The subscriber %r of the reactor %r has been absent for over %d fires, so "
                    "fires are no longer kept for it.",
                    name, reactor.spec.name, _ABSENCE,
                )  # fmt: skip
                reactor.unsubscribe(name)
        positions = ledger.subscribers.values()
        journal.forget_fires_before = max(min([fires.length - fires.retention, *positions]), 0)
