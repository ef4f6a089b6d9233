"""`SourceMerge` for sources of which any are async, and so may be quiet."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterable, Callable, Mapping
from typing import Any

from tflo.adapters.lookahead import NextRecord
from tflo.adapters.source_merge import Inlet, SourceMerge
from tflo.engine.state import NO_TIME
from tflo.errors import OutOfOrderError
from tflo.graph import Graph
from tflo.rows import Tick
from tflo.streams.batcher import close
from tflo.streams.heartbeats import is_heartbeat
from tflo.streams.live_reader import LiveReader

_IDLE_NOTE = (
    "The source {!r} was quiet for longer than idle=, so the main records went on without it. "
    "Pass idle=None to wait for it, or use OutOfOrderPolicy.Clamp to take its records as they come."
)
_MOST_SECONDS_FOR_A_VERDICT = 1.0
"""How long others wait for the records that show whether one is a stray, even with idle=None."""


class _Tap:
    """Reads an async source into the graph's lookahead.

    A record is put there in the step in which it arrives, so a snapshot never misses one.
    """

    def __init__(self, source: AsyncIterable[Any], inlet: Inlet, changed: asyncio.Event) -> None:
        self.source, self._records = source, aiter(source)
        self.inlet, self.changed = inlet, changed
        self.loop = asyncio.get_running_loop()
        self.asked_at: float | None = None
        """When the read that is under way began."""
        self.has_ended, self.stays_open = False, False
        self.has_ticks = is_heartbeat(source)
        self.failure: BaseException | None = None
        self.reader = LiveReader(self)

    def ask(self) -> None:
        """Begin a read, which is over at once if the source has a record ready."""
        self.asked_at = time.monotonic()
        self.reader.start()

    def __aiter__(self) -> "_Tap":
        return self

    async def __anext__(self) -> None:
        try:
            record = await anext(self._records)
            self.has_ticks |= type(record) is Tick
            self.inlet.hold(record)
        except StopAsyncIteration:
            self.has_ended = True
        except Exception as error:
            self.failure = error
        except BaseException as error:
            self.failure = error
            raise
        finally:
            self.asked_at = None
            self.changed.set()

    async def aclose(self) -> None:
        if not self.stays_open:
            await close(self._records, self.source)


class LiveMerge(SourceMerge):
    """Waits for each source's next record, but for a quiet side source only `idle` seconds.

    Unless `takes_all`, it ends without waiting for a table, whose records could change no row.
    """

    def __init__(
        self, graph: Graph, main: Any, sides: Mapping[str, Any], idle: float, takes_all: bool
    ) -> None:
        super().__init__(graph._machine, graph._open_port(), main, sides)
        self._idle, self._takes_all, self._changed = idle, takes_all, asyncio.Event()
        self._taps: dict[Inlet, _Tap] = {}
        self._unended: dict[Inlet, Any] = {}
        self._passed_over: set[str | None] = set()
        """The side sources that were quiet for so long that others' records went on."""
        self._deadlines: dict[str | None, float] = {}
        """For each source whose next record may be a stray, when the others go on regardless."""
        self._others: list[NextRecord] | None = None
        """While the merge is steady, the records that the last turn left waiting."""
        self._by_name = {inlet.name: inlet for inlet in self._inlets}

    def feeder(self, sink: Callable[[Any], object], bare: bool) -> Callable[[Any], None]:
        """As `SourceMerge.feeder`. The error for a record that `idle` made late says so."""
        feed = super().feeder(sink, bare)

        def explaining(record: Any) -> None:
            try:
                feed(record)
            except OutOfOrderError as error:
                if self._source_of_last in self._passed_over:
                    error.add_note(_IDLE_NOTE.format(self._source_of_last))
                raise

        return explaining

    async def open(self) -> None:
        """Connect the sources, and take over the reads that an earlier merge left under way."""
        parked = self._machine.companions.pop(_Tap, {})
        parked = {
            name: tap for name, tap in parked.items() if tap.loop is asyncio.get_running_loop()
        }
        for inlet, source in self._sources:
            if not isinstance(source, AsyncIterable):
                self._unended[inlet] = iter(source)
                continue
            is_parked = inlet.name in parked and parked[inlet.name].source is source
            tap = parked.pop(inlet.name) if is_parked else _Tap(source, inlet, self._changed)
            tap.inlet, tap.changed = inlet, self._changed
            self._unended[inlet] = self._taps[inlet] = tap
        await asyncio.sleep(0)  # A reader's task that has not started would not close its source.
        for tap in parked.values():
            await tap.reader.close()

    def __aiter__(self) -> "LiveMerge":
        return self

    async def __anext__(self) -> Any:
        lookahead, others = self._lookahead, self._others
        if lookahead == others:
            inlet = self._by_name[self._source_of_last]
            if tap := self._taps.get(inlet):
                tap.ask()
            elif not self._read_on(inlet, self._unended[inlet]):
                del self._unended[inlet]
            if len(lookahead) > len(others):
                self._others = lookahead[1:]
                return self._take()
        self._others, has_paused = None, False
        while True:
            self._changed.clear()
            quiet = self._ask()
            doubts = self._seek_verdicts() if self._max_jump else []
            first = lookahead[0] if lookahead else None
            if first is None and not any(self._takes_all or not t.inlet.is_table for t in quiet):
                raise StopAsyncIteration
            seconds = math.inf if first is None else self._seconds_to_wait(first, quiet)
            if doubts:
                seconds = max(seconds, max(doubts) - time.monotonic())
            if first is not None and seconds <= 0 and (has_paused or not (quiet or doubts)):
                self._deadlines.pop(first.source, None)
                self._passed_over.update(tap.inlet.name for tap in quiet if tap.inlet.name)
                self._others = lookahead[1:] if self._is_steady(self._unended) else None
                return self._take()
            # Even with nothing to wait for, a read that is under way must get its turn to finish.
            has_paused = True
            await (self._wait(seconds) if seconds > 0 else asyncio.sleep(0))

    def _ask(self) -> list[_Tap]:
        """Make each source show its next record. The result is those that have none yet."""
        quiet = []
        for inlet, records in list(self._unended.items()):
            tap = self._taps.get(inlet)
            if not (self._show(tap) if tap else self._read(inlet, records)):
                del self._unended[inlet]
            elif tap and not inlet.is_shown():
                quiet.append(tap)
            elif inlet.is_table:
                break
        return quiet

    def _seek_verdicts(self) -> list[float]:
        """Read on after each record that may be a stray. The result has the pending deadlines."""
        while True:
            undecided = [inlet for inlet in self._undecided() if inlet in self._unended]
            taps = ((inlet, self._taps.get(inlet)) for inlet in undecided)
            ready = [(inlet, tap) for inlet, tap in taps if not (tap and tap.asked_at)]
            if not ready:
                deadline = time.monotonic() + min(self._idle, _MOST_SECONDS_FOR_A_VERDICT)
                return [self._deadlines.setdefault(inlet.name, deadline) for inlet in undecided]
            inlet, tap = ready[0]
            if tap and tap.failure:
                raise tap.failure
            if tap and not tap.has_ended:
                tap.ask()
            elif tap or not self._read_on(inlet, self._unended[inlet]):
                del self._unended[inlet]

    def _show(self, tap: _Tap) -> bool:
        """`_read` for an async source. It only begins a read that has to wait."""
        while not (tap.inlet.is_shown() or tap.asked_at or tap.has_ended or tap.failure):
            tap.ask()
        if tap.failure:
            raise tap.failure
        return not tap.has_ended

    def _seconds_to_wait(self, first: NextRecord, quiet: list[_Tap]) -> float:
        """How much longer the earliest record must wait for sources that may have earlier ones."""
        timed = [tap for tap in quiet if not tap.inlet.is_table]
        if first.rank[0] == NO_TIME or not timed:
            return 0
        if any(tap.has_ticks or tap.inlet.name is None for tap in timed):
            return math.inf
        return max(tap.asked_at or 0 for tap in timed) + self._idle - time.monotonic()

    async def _wait(self, seconds: float) -> None:
        self._changed.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None if seconds == math.inf else seconds):
                await self._changed.wait()

    async def park(self) -> None:
        """Leave the sources open for another merge. Stopping a read would end its source."""
        reading = {
            inlet.name: tap for inlet, tap in self._taps.items() if tap.asked_at or tap.failure
        }
        self._machine.companions[_Tap] = reading
        for inlet, tap in self._taps.items():
            if inlet.name not in reading:
                tap.stays_open = True
                await tap.reader.close()

    async def aclose(self) -> None:
        """Close all async sources."""
        async with contextlib.AsyncExitStack() as stack:
            for tap in self._taps.values():
                stack.push_async_callback(tap.reader.close)
