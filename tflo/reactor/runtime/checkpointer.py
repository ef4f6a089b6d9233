"""Decides when a reactor's state is checkpointed, and writes it."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from tflo.reactor.encoding import encode
from tflo.reactor.persistence.journal import Journal
from tflo.reactor.runtime.reactor_core import ReactorCore
from tflo.reactor.state.ledger import log
from tflo.service.errors import describe

_CHECKPOINT_SECONDS = 1.0
_CHECKPOINT_SHARE = 0.04
"""At most this share of the time goes to checkpoints."""


class Checkpointer:
    """Copies the state of one reactor in a thread, while the reactor goes on taking entries."""

    def __init__(self, reactor: ReactorCore) -> None:
        self._reactor = reactor
        self.lock = asyncio.Lock()
        """Held while the state is being copied."""
        self._covered = 0
        """How many entries of the journal the last copy includes."""

    async def capture(self, convert: Callable[[Any], Any] = lambda state: state) -> Any:
        """All state, converted in a thread. Entries that come meanwhile are applied afterwards."""
        reactor = self._reactor
        async with self.lock:
            state = {"ledger": reactor.ledger.saved(), "fired": reactor.fires.length}
            reactor.deferred = deque()
            self._covered = reactor.journal.length if reactor.journal else 0

            def whole() -> Any:
                own = {n: [a.kind, a.checkpoint()] for n, a in reactor.ledger.accumulators.items()}
                return convert({**state, "accumulators": own})

            saving = asyncio.ensure_future(asyncio.to_thread(whole))
            try:
                return await asyncio.shield(saving)
            finally:
                await asyncio.wait([saving])
                reactor.apply_deferred()

    async def save(self, journal: Journal) -> None:
        """Add a checkpoint to the journal's next commit."""
        try:
            state = await self.capture(encode)
        except Exception as error:  # The journal still has everything, so nothing is lost.
            log.error("The reactor %r cannot be checkpointed: %s", self._reactor.spec.name, error)
            self._reactor.error = describe(error)
        else:
            journal.save(self._covered, state)
            self._reactor.error = None

    async def run(self, journal: Journal) -> None:
        """Save a checkpoint whenever one is due, until cancelled."""
        took = 0.0
        while True:
            await asyncio.sleep(max(_CHECKPOINT_SECONDS, took / _CHECKPOINT_SHARE))
            if journal.length > self._covered:
                self.expire_fires(journal)
                started = time.perf_counter()
                await self.save(journal)
                took = time.perf_counter() - started

    def expire_fires(self, journal: Journal) -> None:
        """Let the journal delete the fires beyond the retention that every subscriber has had."""
        fires, positions = self._reactor.fires, self._reactor.ledger.subscribers.values()
        journal.forget_fires_before = max(min([fires.length - fires.retention, *positions]), 0)
