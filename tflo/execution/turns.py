"""Lets one caller at a time use a graph.

A peek waits for its turn, and any caller waits for a peek. Two callers that both change the graph
are a mistake in the program, since their records would have no order, so the second is refused.
"""

import threading
import time
from collections.abc import Collection

from tflo.engine import batch_steps
from tflo.engine.state import BROKEN, BUSY, FLUSHED, PEEKING, UNWARMED, Core
from tflo.errors import GraphStateError
from tflo.native.jit import entry

REFUSALS = {
    BUSY: "The graph is already in use, by another thread or by a call that is still running. "
    "A graph serves one caller at a time: compile one for each.",
    BROKEN: "The graph failed in mid-step, so its state is incomplete. "
    "Restore it from a snapshot, or compile a new one.",
    FLUSHED: "The graph has been flushed, so its input has ended. Compile a new one.",
}
_FIRST_PAUSE, _LONGEST_PAUSE = 20e-6, 1e-3
"""The seconds between two tries. The holder releases the graph in compiled code, with no signal."""


@entry
def _acquire(core: Core, allowed: int, use: int) -> int:
    """Take the graph if its status has a bit in `allowed`. The result is that status, or `BUSY`."""
    status = core.status
    return status if 1 << status & allowed and batch_steps.acquire(core, status, use) else BUSY


@entry
def _release(core: Core, status: int) -> None:
    batch_steps.release(core, status)


class Turns:
    """Takes and releases one graph. Compiled code does so itself while no one is waiting."""

    def __init__(self, core: Core) -> None:
        self._core, self._queue = core, threading.Lock()
        self.why_unwarmed = ""
        """What the graph lacks while it is `UNWARMED`."""
        _acquire.compiled(), _release.compiled()  # now, and not at a flush on an event loop

    def take(self, statuses: Collection[int], use: int) -> int:
        """Take the graph as `BUSY` or `PEEKING`, and give which of the statuses it had."""
        core, allowed = self._core, sum({1 << status for status in statuses})
        if not core.is_wanted and (status := _acquire(core, allowed, use)) != BUSY:
            return int(status)
        self._check(statuses, use)
        with self._queue:
            # Otherwise a caller that comes back at once would always be first.
            core.is_wanted, pause = True, _FIRST_PAUSE
            try:
                while (status := _acquire(core, allowed, use)) == BUSY:
                    self._check(statuses, use)
                    time.sleep(pause)
                    pause = min(2 * pause, _LONGEST_PAUSE)
            finally:
                core.is_wanted = False
        return int(status)

    def _check(self, statuses: Collection[int], use: int) -> None:
        """Raise unless the caller's turn will come."""
        status, is_own = self._core.status, self._core.owner == threading.get_ident()
        waits = status in (BUSY, PEEKING) and PEEKING in (status, use) and not is_own
        if status not in statuses and not waits:
            raise self.refusal(status)

    def refusal(self, status: int) -> GraphStateError:
        """The error that says why a graph with this status takes no input."""
        reasons = REFUSALS | {UNWARMED: self.why_unwarmed}
        return GraphStateError(reasons.get(status, reasons[BUSY]))

    def release(self, status: int) -> None:
        """Let other callers have the graph, with this status."""
        _release(self._core, status)
