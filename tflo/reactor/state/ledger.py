"""A reactor's whole state, which changes only by the entries of its journal.

Applying the same entries to the same checkpoint gives the same state, and so the same fires with
the same ids. That is all that recovery is.
"""

import asyncio
import json
import logging
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

from tflo.reactor.api.accumulators import Accumulator, BatchAccumulator, Rejected, StateLostError
from tflo.reactor.api.specs import ReactorSpec
from tflo.reactor.state.criteria import Criteria, Inputs, resolved
from tflo.reactor.state.dead_letters import DeadLetterBook, converted, fields_of
from tflo.reactor.state.deliveries import DeliveryBook
from tflo.reactor.state.event_ids import EventIds
from tflo.reactor.state.fires import DeadLetter, Fire
from tflo.reactor.state.recent_failures import RecentFailures
from tflo.rows import EXITS
from tflo.service.errors import describe

# An entry is a list: one of these kinds, then the arguments of the ledger's method for that kind.
# The numbers are part of the store's format.
EVENT, REJECT, FLUSH, FORM, MANUAL, DONE, REPLAY, DISCARD, SEEN, LAYOUTS = range(10)
CLOCK, EVENTS, HEARTBEAT, COMMAND, FORGET = range(10, 15)
PARK, PAUSE, LIMITS, EXPIRE, DISCARD_ALL, OUTBOX, UNDELIVERED = range(15, 22)
REFUSED, DELIVERED = range(22, 24)
FEEDS = (EVENT, EVENTS, HEARTBEAT, COMMAND)
"""The kinds of entry that are given to the accumulator which their first argument names."""
Entry = list[Any]
REMEMBERED_IDS = 100_000
log = logging.getLogger("tflo.reactor")


def _raise(error: BaseException) -> NoReturn:
    raise error


def _restored_fire(fields: list[Any]) -> Fire:
    number, key, inputs, only = fields
    fire = Fire(number, key, inputs, 0)
    fire.only = only
    return fire


class Ledger:
    """The state of one reactor and its accumulators."""

    def __init__(self, spec: ReactorSpec, accumulators: Mapping[str, Accumulator]) -> None:
        self.spec, self.accumulators = spec, accumulators
        exclusive = [name for name, accumulator in accumulators.items() if accumulator.exclusive]
        self.criteria = Criteria(spec, exclusive, self._emit, self._abandon)
        self.batches = {n: a for n, a in accumulators.items() if isinstance(a, BatchAccumulator)}
        self.formed: deque[Fire] = deque()
        self.manual: deque[Fire] = deque()
        """The fires that wait to run: those that the criteria formed, and those asked for."""
        self.parked: dict[int, Fire] = {}
        """By id, the fires that wait for a retry, or behind a fire of their key that does."""
        self.letters = DeadLetterBook(accumulators)
        self.refused: dict[str, int] = {}
        self.last_refusals: dict[str, str] = {}
        self._recent: dict[str, RecentFailures] = {}
        """For each source: how many events it has refused since the start, why, and how lately."""
        self.is_paused = False
        self.deliveries = DeliveryBook()
        self.absent_since: dict[str, int] = {}
        """For each subscriber that the app lacks, the fire log's length when that was noticed."""
        self._ids = EventIds(REMEMBERED_IDS)
        self.positions: dict[str, list[Any]] = {}
        """For a stream, how many of its messages have been taken, and the last one's position."""
        self.subscribers: dict[str, int] = {}
        self.read_ahead: dict[str, list[Any]] = {}
        """For a sink: how far it has read, and where each key's undelivered fires start."""
        self.events = dict.fromkeys(accumulators, 0)
        self.boundaries = dict.fromkeys(accumulators, 0)
        self.next_id = 1
        self.now: int | None = None
        """When the latest entry arrived, in nanoseconds. Only `set_clock` moves it."""
        self.on_lost: Callable[[Exception], None]
        """Stops the reactor, when an accumulator can take no more events."""
        self._is_exiting = False
        self.applied = 0
        """How many entries have been applied."""
        self.trusted_below: int | None = None
        """While an earlier declaration's journal is replayed, the first id that may differ."""
        self._methods: list[Any] = [
            self.event, self._reject, self._flush, self.criteria.form, self._manual,
            self.done, self._replay, self._discard, self.see, self._note_layouts,
            self.set_clock, self.batch, self._heartbeat, self._command, self.criteria.forget,
            self.park, self._pause, self.criteria.set_limits, self.criteria.expire,
            self._discard_all, self.deliveries.set_outbox, self._undelivered,
            self.deliveries.open, self.deliveries.note_delivered,
        ]  # fmt: skip
        self._signature = [spec.mode, spec.strategy, *map(sorted, (spec.criteria, exclusive))]
        self._signature.append("function" if callable(spec.key) else repr(spec.key))

    @property
    def queued(self) -> int:
        """How many fires are due."""
        return len(self.formed) + len(self.criteria.ready) + len(self.manual)

    def apply(self, entry: Entry) -> Any:
        """Change the state by one entry."""
        self.applied += 1
        return self._methods[entry[0]](*entry[1:])

    def _emit(self, key: Any, inputs: Inputs) -> None:
        self.formed.append(Fire(self.next_id, key, inputs, self.applied))
        self.next_id += 1

    def _dead_letter(
        self, source: str, payload: Any, error: BaseException | str, key: Any = None, **more: Any
    ) -> None:
        self._pass_on_exit(error)
        self._add_letter("event", source, payload, describe(error), key, **more)
        count = self.refused[source] = self.refused.get(source, 0) + 1
        self.last_refusals[source] = describe(error)
        if str(count).rstrip("0") == "1":  # Log only the 1st, 10th, 100th and so on.
            log.warning(
                "An event of %r became dead letter %d of the reactor %r (%d since the start). %s",
                source, self.next_id - 1, self.spec.name, count, describe(error),
            )  # fmt: skip

    def _add_letter(self, *fields: Any, **more: Any) -> None:
        more["time"] = self.now and self.now / 1e9
        self.letters.add(DeadLetter(self.next_id, *fields, **more))
        self.next_id += 1

    def _abandon(self, source: str, boundary: Any) -> None:
        reason = "Its key's ttl ran out before a partner came."
        self._add_letter("event", source, resolved({"": boundary})[""], reason, is_boundary=True)

    def mostly_refused(self) -> list[str]:
        """The sources most of whose recent events were refused."""
        found = []
        for source in self.accumulators:
            totals = self.events[source], self.refused.get(source, 0)
            if source not in self._recent:
                self._recent[source] = RecentFailures(*totals)
            if self._recent[source].update(*totals):
                found.append(source)
        return found

    def event(self, source: str, event: Any, identity: Any = None, place: Any = None) -> None:
        """Take an event, unless its id has been seen. `place` is a stream's count and position."""
        if place is not None:
            self.positions[source] = place
        if identity is not None and not self._ids.add(source, identity):
            return
        try:
            self.events[source] += 1
            boundaries = self.accumulators[source].boundaries(event)
        except StateLostError as error:
            self._lose(error)
        except BaseException as error:
            self._dead_letter(
                source, event, error if source in self.accumulators else "The source is gone."
            )
        else:
            if boundaries:
                self._add(source, boundaries)

    def batch(self, source: str, events: list[Any], ids: list[Any] | None = None) -> None:
        """Take several events, but for those whose ids have been seen."""
        if ids is not None:
            pairs = zip(events, ids, strict=True)
            events = [event for event, i in pairs if i is None or self._ids.add(source, i)]
        take_batch = getattr(self.accumulators.get(source), "take_batch", None)
        if take_batch is None:
            for event in events:
                self.event(source, event)
            return
        self.events[source] += len(events)
        try:
            self._add(source, take_batch(events))
        except StateLostError as error:
            self._lose(error)

    def set_clock(self, now: int | None) -> None:
        """Record when the entries that follow arrived."""
        self.now, self.criteria.now = now, now or 0
        self.mostly_refused()  # It can tell recent events from earlier ones only if it is asked.
        for accumulator in self.accumulators.values():
            accumulator.now = now

    def _heartbeat(self, source: str) -> None:
        try:
            if source in self.accumulators:
                self._add(source, self.accumulators[source].on_heartbeat())
        except StateLostError as error:
            self._lose(error)
        except Exception as error:
            self._dead_letter(source, None, f"A heartbeat failed. {describe(error)}")

    def _command(self, source: str, name: str, arguments: list[Any]) -> Any:
        """Returns the command's answer, or the exception that it raised."""
        try:
            answer, boundaries = self.accumulators[source].command(name, *arguments)
            self._add(source, boundaries)
        except Exception as error:
            if isinstance(error, StateLostError):
                self._lose(error)
            return error
        return answer

    def _lose(self, error: StateLostError) -> None:
        self._pass_on_exit(error.__cause__)
        self.on_lost(error)

    def _pass_on_exit(self, error: object) -> None:
        """If the error asks the process to end, raise it once the events in hand are applied."""
        if isinstance(error, EXITS) and not self._is_exiting:  # A second would cut the exit short.
            self._is_exiting = True
            asyncio.get_running_loop().call_soon(_raise, error)

    def _add(self, source: str, boundaries: Iterable[Any]) -> None:
        for boundary in boundaries:
            if type(boundary) is Rejected:
                self._dead_letter(source, *boundary)
                continue
            try:
                self.criteria.add(source, boundary)
                self.boundaries[source] += 1
            except BaseException as error:
                self._dead_letter(
                    source, resolved({source: boundary})[source], error, is_boundary=True
                )

    def _add_saved(self, source: str, boundary: Any) -> None:
        if source in self.accumulators:
            self._add(source, [boundary])
        else:
            self._dead_letter(source, boundary, "The source is gone.", is_boundary=True)

    def _reject(self, source: str, payload: Any, reason: str, place: Any = None) -> None:
        if place is not None:
            self.positions[source] = place
        self.events[source] = self.events.get(source, 0) + 1
        self._dead_letter(source, payload, reason)

    def _flush(self, source: str) -> None:
        if source in self.batches:
            self._add(source, self.batches[source].flush())

    def _manual(self, key: Any, inputs: Inputs | None, replace: bool) -> Fire:
        if replace and inputs is not None:
            self.criteria.replace(key, inputs)
        self._emit(key, self.criteria.cached(key) if inputs is None else dict(inputs))
        self.manual.append(self.formed.pop())
        return self.manual[-1]

    def _take_fire(self, number: int) -> Fire | None:
        if self.trusted_below is not None and number >= self.trusted_below:
            return None  # The id may mean another fire now. Running one twice is the lesser harm.
        queue = self.manual if self.manual and self.manual[0].id == number else self.formed
        if queue and queue[0].id == number:
            return queue.popleft()
        return self.parked.pop(number, None)

    def park(self, number: int) -> None:
        """Take the fire that is next out of its queue, to run later."""
        if fire := self._take_fire(number):
            self.parked[number] = fire

    def done(self, number: int, failure: list[Any] | None = None) -> None:
        """Record that a fire has ended. `failure` is its error, the failed graphs and the time."""
        if fire := self._take_fire(number):
            self.deliveries.note_end(fire, bool(failure))
        if fire and failure:
            error, graphs, time = failure[0], failure[1], failure[2] if failure[2:] else None
            inputs = resolved(fire.inputs)
            self.letters.add(
                DeadLetter(number, "fire", None, inputs, error, fire.key, graphs, time=time)
            )

    def _pause(self, is_paused: bool) -> None:
        self.is_paused = is_paused

    def _undelivered(self, name: str, packed_fire: bytes, reason: str) -> None:
        fire = Fire.unpacked(packed_fire, ("", ""))
        self._add_letter("delivery", name, fire.inputs, reason, fire.key, packed_fire=packed_fire)
        self.deliveries.count(name, 1, reason)

    def _discard(self, number: int, sink: str | None = None, key: bytes = b"") -> None:
        self.letters.remove(number)
        if sink is not None:
            self.deliveries.count(sink, -1)
            self.deliveries.close(sink, key)

    def _discard_all(self) -> int:
        self.deliveries.clear_letters()
        return self.letters.clear()

    def _replay(self, number: int, record: Any = None, is_forced: bool = False) -> Fire | None:
        """With a store the entry brings the letter, which is gone from there in a later replay."""
        letter = self.letters.remove(number)
        letter = self.letters.from_record(record) if record else letter
        if letter is None:
            return None
        if letter.source is None:
            self.manual.append(Fire(number, letter.key, letter.payload, self.applied))
            self.manual[-1].only = letter.graphs
            if is_forced:
                self.deliveries.forced.add(number)
            return self.manual[-1]
        if letter.packed_fire:
            self.deliveries.redeliver(letter.source, number, letter.packed_fire, is_forced)
        elif letter.is_boundary:
            self._add_saved(letter.source, letter.payload)
        elif isinstance(letter.payload, bytes):
            self._replay_message(letter.source, letter.payload)
        else:
            self.event(letter.source, letter.payload)
        return None

    def _replay_message(self, source: str, payload: bytes) -> None:
        try:
            event = getattr(self.accumulators.get(source), "decode", json.loads)(payload)
        except Exception as error:
            self._dead_letter(source, payload, error)
        else:
            self.event(source, event)

    def see(self, name: Any, position: int | None, read_ahead: Any = None) -> None:
        """Record how far a subscriber has got. None ends the subscription."""
        self.absent_since.pop(name, None)
        self.read_ahead.pop(name, None)
        if read_ahead:
            self.read_ahead[name] = read_ahead
        if position is None:
            self.subscribers.pop(name, None)
        else:
            self.subscribers[name] = position

    def _note_layouts(self, layouts: Mapping[str, Any]) -> None:
        """Change nothing. The entry tells a later start which graphs took the events after it."""

    def convert(self, source: str, convert: Callable[[Any], Any]) -> None:
        """Replace each boundary of a source that waits for a fire, or is in a dead letter."""

        def replaced(inputs: Inputs) -> Inputs:
            return {**inputs, source: convert(inputs[source])} if source in inputs else inputs

        for slot in self.criteria.slots.values():
            slot.cache = replaced(slot.cache)
            for _ in range(len(queue := slot.queues.get(source, deque()))):
                queue.append(convert(queue.popleft()))
        for fire in (*self.formed, *self.manual, *self.parked.values()):
            fire.inputs = replaced(fire.inputs)
        for letter in list(self.letters.in_memory()):  # Stored ones are converted as they are read.
            self.letters.changes.letters[letter.id] = converted(letter, source, convert)

    def saved(self) -> dict[str, Any]:
        """A copy of the state for a checkpoint, without that of the accumulators and `criteria`."""
        *fires, parked = [
            [[f.id, f.reactor_key, resolved(f.inputs), f.only] for f in q]
            for q in (self.formed, self.manual, self.parked.values())
        ]
        letters = () if self.letters.has_store else self.letters.in_memory()
        return {
            "signature": self._signature,
            "parked": parked,
            "paused": self.is_paused,
            **self.deliveries.saved(),
            "read_ahead": dict(self.read_ahead),
            "absent_since": dict(self.absent_since),
            "fires": fires,
            "batches": {name: list(batch.buffer) for name, batch in self.batches.items()},
            "dead": list(map(fields_of, letters)),
            **self._ids.saved(),
            "positions": dict(self.positions),
            "subscribers": dict(self.subscribers),
            "counts": [dict(self.events), dict(self.boundaries)],
            "next_id": self.next_id,
            "now": self.now,
        }

    def restore(self, saved: dict[str, Any]) -> None:
        """Restore what `saved` returned, for this reactor or for an earlier declaration of it."""
        self.formed += map(_restored_fire, saved["fires"][0])
        self.manual += map(_restored_fire, saved["fires"][1])
        self.parked = {fire.id: fire for fire in map(_restored_fire, saved.get("parked", ()))}
        self.is_paused = saved.get("paused", False)
        self.deliveries.restore(saved)
        self.read_ahead = dict(saved.get("read_ahead", {}))
        self.absent_since = dict(saved.get("absent_since", {}))
        for fields in saved["dead"]:
            self.letters.add(DeadLetter(*fields))
        self._ids.restore(saved)
        self.positions, self.subscribers = dict(saved["positions"]), dict(saved["subscribers"])
        for counts, known in zip((self.events, self.boundaries), saved["counts"], strict=True):
            counts.update(known)
        self.next_id = saved["next_id"]
        self.set_clock(saved.get("now"))
        if saved["signature"] == self._signature:
            self.criteria.restore(saved["criteria"])
        else:
            self.trusted_below = self.next_id
            for source, boundary in self.criteria.adapt(saved["criteria"]):
                self._add_saved(source, boundary)
        for name, events in saved["batches"].items():
            if name in self.batches:
                self.batches[name].buffer = list(events)
            for event in () if name in self.batches else events:
                self._dead_letter(name, event, "The source no longer gathers batches.")
