"""Copies a running reactor's state, and decides when to save it."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tflo.reactor.persistence import encoding
from tflo.reactor.state.ledger import log
from tflo.service.errors import describe

if TYPE_CHECKING:
    from tflo.reactor.runtime.live_reactor import Reactor

_CHECKPOINT_SECONDS = 1.0
_CHECKPOINT_SHARE = 0.04
"""At most this share of the time goes to checkpoints."""


class Checkpointer:
    """Those of one reactor."""

    def __init__(self, reactor: "Reactor") -> None:
        self._reactor = reactor
        self.lock = asyncio.Lock()
        """Held while the state is being copied."""
        self._at = 0

    async def capture(self, convert: Callable[[Any], Any] = lambda state: state) -> Any:
        """All state, converted in a thread. Entries that come meanwhile are applied afterwards."""
        reactor = self._reactor
        async with self.lock:
            state = {"ledger": reactor.ledger.saved(), "fired": reactor.fires.length}
            reactor.deferred = deque()
            self._at = reactor.journal.length if reactor.journal else 0

            def whole() -> Any:
                own = {n: [a.kind, a.checkpoint()] for n, a in reactor.ledger.accumulators.items()}
                return convert({**state, "accumulators": own})

            saving = asyncio.ensure_future(asyncio.to_thread(whole))
            try:
                return await asyncio.shield(saving)
            finally:
                await asyncio.wait([saving])
                reactor.catch_up()

    async def save(self) -> None:
        """Give the journal a checkpoint."""
        reactor = self._reactor
        assert reactor.journal is not None
        try:
            state = await self.capture(encoding.encode)
        except Exception as error:  # The journal still has everything, so nothing is lost.
            log.error("The reactor %r cannot be checkpointed: %s", reactor.spec.name, error)
            reactor.error = describe(error)
        else:
            reactor.journal.save(self._at, state)
            reactor.error = None

    async def run(self) -> None:
        """Save now and then, for ever."""
        reactor = self._reactor
        assert reactor.journal is not None
        took = 0.0
        while True:
            await asyncio.sleep(max(_CHECKPOINT_SECONDS, took / _CHECKPOINT_SHARE))
            if reactor.journal.length > self._at:
                self.retain()
                started = time.perf_counter()
                await self.save()
                took = time.perf_counter() - started

    def retain(self) -> None:
        """Tell the journal which fires nobody needs any more."""
        reactor = self._reactor
        if reactor.journal:
            kept = [
                reactor.fires.length - reactor.fires.retention,
                *reactor.ledger.subscribers.values(),
            ]
            reactor.journal.forget_fires_before = max(min(kept), 0)
