"""The bridge from the window engine: an accumulator that feeds a stream graph."""

import asyncio
import enum
import os
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Unpack

from tflo.durations import Duration, nanoseconds
from tflo.errors import FingerprintMismatch, FutureTimeError, SnapshotError
from tflo.options import GraphOptions
from tflo.reactor.api.accumulators import Accumulator, Rejected, SideEvent, StateLostError
from tflo.rows import Tick
from tflo.serialization import codec
from tflo.service import wall_clock
from tflo.service.backfills import Snapshot, checked_start
from tflo.service.errors import ReactorError, describe

if TYPE_CHECKING:
    from tflo.graph import Build, Graph
    from tflo.runner.checkpoints import Head
    from tflo.runner.runner import Failure

RESET_OPTION = (
    "reset_changed=True (for tflo serve, --reset-changed; in package.toml, reset_changed = true)"
)
"""How a user accepts that some state starts afresh."""
Warm = Callable[["Graph", Any], object]


class SavedWindow(NamedTuple):
    """The state that a window accumulator is to go on from."""

    snapshot: bytes
    """A whole snapshot, or the head of a checkpoint whose parts `read_parts` yields."""
    read_parts: Callable[[int, int], Iterable[bytes]] | None
    accept_fresh: bool


class Backfill(NamedTuple):
    """Tells a window accumulator that has no state to go on from the snapshots in its `start`."""

    accept_fresh: bool


class Default(enum.Enum):
    """Stands for an option that was left out."""

    MAX_FUTURE = '"5m", or "1h" in a fleet'

    def __repr__(self) -> str:
        return self.value


class WindowAccumulator(Accumulator):
    """Feeds its events to a stream graph. Each row is a boundary."""

    kind = "window"
    exclusive = True
    build: ClassVar[Any]
    options: ClassVar[GraphOptions]
    max_future: ClassVar[Duration | None] = "5m"
    is_fleet: ClassVar[bool] = False
    start: ClassVar[Sequence[bytes | os.PathLike[str]]] = ()
    warm: ClassVar[Warm | None] = None

    async def prepare(self, checkpoint: SavedWindow | Backfill | None) -> None:
        self._unsaveable: SnapshotError | None = None
        self.outputs: dict[str, str] = {}
        """If the saved graph was another: whether each output is kept, rebuilt or fresh."""
        await asyncio.to_thread(self._open, checkpoint)

    def _compile(self, late: list[Any]) -> "Graph":
        from tflo.runner.job import Job

        options: Any = {**self.options, "on_late": late.append}
        if self._fleet_ttl():  # The graph's own ttl would go by event time, which stands still.
            self._check_fleet_ttl()
            options["ttl"] = None
        job = Job(type(self).build, options, self.is_fleet)
        self.sides = list(job.schema.sides)
        """The names of the graph's side sources and tables."""
        if self.is_fleet and not job.schema.main.is_timed:
            raise ValueError(f"The fleet {self.name!r} has no times. Call t.timestamp in build.")
        graph = job.compile()
        try:
            graph.fingerprint()
        except SnapshotError as error:  # A function has no source, which matters only to a store.
            self._unsaveable = error
            graph = Job(type(self).build, options | {"version": ""}, self.is_fleet).compile()
        return graph

    def _fleet_ttl(self) -> int | None:
        ttl = self.options.get("ttl")
        return nanoseconds(ttl, "ttl") if self.is_fleet and ttl is not None else None

    def _check_fleet_ttl(self) -> None:
        from tflo.runner.job import Job

        # Describing the graph with one watermark refuses a ttl that is shorter than a window.
        if not Job(type(self).build, self.options | {"clock": "stream"}).schema.has_timers:
            raise ValueError(
                f"The fleet {self.name!r} has a ttl, but no timer by which to tell that a device "
                "has gone. Give it a silence, or leave out ttl."
            )

    def _resume(self, graph: "Graph", saved: SavedWindow | Backfill) -> dict[str, Any]:
        """Restore the graph. Returns what `_own_state` gave when it was saved."""
        from tflo.runner.checkpoints import resume

        is_own, warm = isinstance(saved, SavedWindow), type(self).warm
        resumed = resume(
            graph,
            [saved.snapshot] if isinstance(saved, SavedWindow) else self.start,
            accept_fresh=saved.accept_fresh or bool(warm),
            option=f"{RESET_OPTION}. To give them history, pass warm= to window_accumulator",
            may_warm=bool(warm),
            read_parts=getattr(saved, "read_parts", None),
        )
        self.outputs = {} if resumed.is_same else dict(resumed.outputs)
        if warm:
            self._warm_fresh_outputs(warm, graph, saved.accept_fresh)
        return resumed.cursors[0] or {} if is_own else {"handover": None}

    def _warm_fresh_outputs(self, warm: Warm, graph: "Graph", accept_fresh: bool) -> None:
        from tflo.runner.checkpoints import is_unwarmed
        from tflo.runner.history import warm_with

        fresh = [name for name, fate in self.outputs.items() if fate == "fresh"]
        if not fresh and not is_unwarmed(graph):
            return
        try:
            shortfall = warm_with(warm, graph)
        except Exception as error:  # As a FingerprintMismatch it could reset the whole window.
            reason = f"The warm= of the accumulator {self.name!r} failed. {describe(error)}"
            raise ReactorError(reason) from error
        if shortfall is None:
            self.outputs |= dict.fromkeys(fresh, "warmed")
        elif not accept_fresh or is_unwarmed(graph):
            raise FingerprintMismatch(f"warm= was to fill the outputs {fresh}, but {shortfall}.")

    def _open(self, saved: SavedWindow | Backfill | None) -> None:
        from tflo.runner.early_messages import LEEWAY, EarlyMessages, needs_holding
        from tflo.runner.fleet import Fleet
        from tflo.runner.handover import Handover
        from tflo.runner.row_layout import RowLayout
        from tflo.runner.runner import Runner

        late: list[Any] = []
        graph = self._compile(late)
        own = self._resume(graph, saved) if saved else {}
        runner = Runner(graph, late=late, max_future=self.max_future, name=self.name)
        self._handover = (
            Handover(runner, own["handover"], wall_clock.now()) if "handover" in own else None
        )
        self._early = EarlyMessages(runner, own.get("early", ()))
        self._leeway = LEEWAY if needs_holding(runner) else None
        self.layout = RowLayout(graph, [runner.max_future, self.is_fleet, self._fleet_ttl()])
        self._fleet = Fleet(runner, self._fleet_ttl(), own.get("fleet")) if self.is_fleet else None
        self.heartbeat = self._fleet.period / 1e9 if self._fleet and self._fleet.period else None
        if self._leeway or self._early:
            self.heartbeat = self.heartbeat or 1.0
        self._runner = runner

    def _own_state(self) -> dict[str, Any] | None:
        """The state that is not the graph's. It is saved as the cursor of the graph's snapshot."""
        parts = {"fleet": self._fleet, "handover": self._handover, "early": self._early}
        return {name: part.saved() for name, part in parts.items() if part} or None

    def expect_checkpoints(self) -> None:
        """Get ready for a store. It raises if the graph has no fingerprint."""
        if self._unsaveable:
            raise self._unsaveable
        self._runner.expect_checkpoints()

    def boundaries(self, event: Any) -> Iterable[Any]:
        return self.take_batch([event])

    def take_batch(self, events: list[Any]) -> list[Any]:
        """Feed some events. Give their boundaries, with a `Rejected` for each dead letter."""
        messages = _messages(events) if self.sides else events
        try:
            if not self._early or self.now is None:
                return self._feed(messages)
            return self._feed_among_held(messages)
        except BaseException as error:  # The runner raises only if the graph is broken.
            raise self._lost(error) from error

    def _limit(self) -> int:
        """The latest time of a message that is fed at once."""
        if self._leeway and self.now is not None:
            return self.now + self._leeway
        return self._runner.horizon(self.now)

    def _feed_among_held(self, messages: list[Any]) -> list[Any]:
        """Feed new messages, each after the held ones that are no later than it."""
        limit = self._limit()
        merged: list[Any] = []
        for message in messages:
            merged += (*self._early.pop_before(message, limit), message)
        return self._feed(merged)

    def _feed(self, messages: list[Any], holds: bool = True) -> list[Any]:
        """Feed messages. A failure is dealt with before the next message, which it may affect."""
        found: list[Any] = []
        rest, done = iter(messages), 0
        limit = self._limit() if holds else self._runner.horizon(self.now)
        if self._handover:
            self._handover.before(messages, limit)
        while True:
            results = self._runner.feed(
                rest,
                lambda index: codec.encode_loosely(_event(messages[done + index])),  # noqa: B023
                now=self.now,
                limit=limit,
                stops_at_failure=True,
            )
            start, done = done, done + len(results.ends)
            if handover := self._handover:
                results = handover.after(messages[start:done], results)
                self._handover = None if handover.is_over else handover
            if not results.failures:
                return found + results.rows if found else results.rows
            found += results.rows
            for failure in results.failures:
                found += self._settle(failure, messages[start + failure.index])

    def _settle(self, failure: "Failure", message: Any) -> list[Any]:
        """Hold a message that has failed, feed it again, or give its dead letter."""
        from tflo.runner.early_messages import MOST_HELD
        from tflo.runner.refused_messages import key_in

        error = failure.rejection.error
        if not failure.is_own:
            return [self._rejected(failure, None)]
        if type(error) is FutureTimeError and error.nanoseconds <= self._runner.horizon(self.now):
            if len(self._early) < MOST_HELD:
                self._early.hold(message, error.nanoseconds)
                return []
            reason = (
                f"The time {error.ts} is ahead of the wall clock, and {MOST_HELD:,} events are "
                "waiting for their time already. Check the senders' clocks, or use fleet=True."
            )
            return [Rejected(_event(message), reason, key_in(self._runner, message))]
        if self._fleet and self._fleet.note_refusal(message, error, self.now):
            return self._feed([message])
        rejected = self._rejected(failure, _event(message))
        return [rejected._replace(key=key_in(self._runner, message))]

    def on_heartbeat(self) -> Iterable[Any]:
        if self.now is None:
            return []
        try:
            due = self._early.pop_due(self.now)
            found = self._feed(due) if due else []
            for results in self._fleet.beat(self.now) if self._fleet else ():
                found += results.rows
                found += (self._rejected(failure, None) for failure in results.failures)
        except BaseException as error:
            raise self._lost(error) from error
        return found

    def _lost(self, error: BaseException) -> StateLostError:
        return StateLostError(f"The graph of {self.name!r} failed: {describe(error)}")

    def _rejected(self, failure: "Failure", event: Any) -> Rejected:
        from tflo.runner.refused_messages import explain_lateness
        from tflo.runner.runner import LateRecord

        error, key, ts, _, fields = failure.rejection
        if not failure.is_own:  # A timer has no event. Replaying it as a tick does no harm.
            payload = codec.decode(failure.receipt) if failure.receipt else fields or Tick(ts)
            return Rejected(payload, error, key)
        if type(event) is SideEvent and event.name not in self.sides:
            reason = f"The graph has no side source or table {event.name!r}. It has {self.sides}."
            return Rejected(event, reason)
        if type(error) is not LateRecord:
            return Rejected(event, error)
        try:
            (self.options.get("on_late") or bool)(event)
        except BaseException as raised:
            return Rejected(event, raised)
        return Rejected(event, explain_lateness(self._runner, _messages([event])[0]))

    def command(self, name: str, *arguments: Any) -> tuple[Any, Iterable[Any]]:
        if name == "forget":
            count = self._runner.forget(*arguments)
            self._early.forget(*arguments)
            if self._fleet:
                self._fleet.resets.prune()
            return count, ()
        if name == "release":
            try:
                return None, self._feed(self._early.pop_all(), holds=False)
            except BaseException as error:
                raise self._lost(error) from error
        if name == "repair" and self.now is not None:
            return self._runner.repair(self.now)._asdict(), ()
        return super().command(name, *arguments)

    @property
    def holds_events(self) -> bool:
        """Whether some events wait for their time. The command "release" takes them at once."""
        return bool(getattr(self, "_early", None))

    def prepare_peeks(self) -> None:
        """Compile now what the first peek would wait for. An event loop calls it in a thread."""
        self._runner.prepare_peeks()

    def peek(self, record: Any) -> Any:
        """The `Row` that a record would get. Nothing changes."""
        return (self._fleet or self._runner.graph).peek(record)

    def counters(self) -> dict[str, Any]:
        if not hasattr(self, "_runner"):
            return {}
        return self._runner.counters() | ({"held": len(self._early)} if self._leeway else {})

    def checkpoint(self) -> bytes:
        return self._runner.graph.snapshot(self._own_state())

    def write_parts(self, put: Callable[[int, bytes], None]) -> "Head":
        """For a store: `put` the keys that have changed, and return the checkpoint's head."""
        return self._runner.checkpoint(put, self._own_state())


def _messages(events: list[Any]) -> list[Any]:
    from tflo.runner.runner import SideRecord

    return [SideRecord(*event) if type(event) is SideEvent else event for event in events]


def _event(message: Any) -> Any:
    from tflo.runner.runner import SideRecord

    return SideEvent(*message) if type(message) is SideRecord else message


def _fleet_options(options: GraphOptions) -> GraphOptions:
    if options.get("key") is None:
        raise ValueError('A fleet needs the key that names a device, as in key="sensor".')
    if options.get("clock", "key") != "key":
        raise ValueError("In a fleet each key has its own watermark. Leave out clock=.")
    if getattr(options.get("policy"), "name", None) == "Buffer":
        raise ValueError(
            "A fleet cannot use Buffer, in which a silent device's last readings would wait for "
            'ever. For readings that are a little out of order, use OutOfOrderPolicy.Clamp("5s").'
        )
    return options | {"clock": "key"}


def window_accumulator(
    name: str,
    build: "Build",
    *,
    max_future: Duration | Default | None = Default.MAX_FUTURE,
    fleet: bool = False,
    start: Snapshot | Sequence[Snapshot] | None = None,
    warm: Warm | None = None,
    **options: Unpack[GraphOptions],
) -> type[WindowAccumulator]:
    """Register an accumulator that feeds its events to a stream graph.

    Each `Row` is a boundary. A late event, or one that the graph refuses, becomes a dead letter.
    Shutting down never flushes the graph.

    Args:
        name: The source's name.
        build: Describes the graph, as for `tflo.compile`.
        max_future: An event whose time is further ahead of the wall clock when it arrives becomes a
            dead letter. Where keys share a watermark, one that is less far ahead waits for its
            time. None turns both off.
        fleet: Whether each key is a device with a clock of its own. Its windows then go by its own
            times, and `silence` goes by when its events arrive.
        start: A backfill's snapshot, the path of one, or a list of those with no key in common.
            It is used only while the accumulator has no state of its own.
        warm: If a change leaves outputs fresh, `warm(graph, until)` is called in a thread, and
            gives `graph.warm` the records up to `until`. That is the state's latest time: a number
            in the graph's unit, or else a datetime in UTC.
        options: Those of `tflo.compile`.
    """
    if isinstance(max_future, Default):
        max_future = "1h" if fleet else WindowAccumulator.max_future
    if max_future is not None:
        nanoseconds(max_future, "max_future", zero=True)
    if warm is not None and not callable(warm):
        raise TypeError(f"warm must be a function that calls graph.warm, but is {warm!r:.60}.")
    members = {"name": name, "build": staticmethod(build), "max_future": max_future}
    members |= {"options": _fleet_options(options) if fleet else options}
    members |= {"is_fleet": bool(fleet), "start": checked_start(start) or []}
    members |= {"warm": warm and staticmethod(warm)}
    return type("Windows", (WindowAccumulator,), members)
