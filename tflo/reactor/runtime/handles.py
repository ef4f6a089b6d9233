"""The handle by which a user watches and controls a running reactor."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tflo.reactor.api.accumulators import Accumulator
from tflo.reactor.api.specs import ReactorSpec
from tflo.reactor.errors import OutOfDateError
from tflo.reactor.runtime.diagnosis import causes, figures
from tflo.reactor.runtime.fire_log import Listener
from tflo.reactor.runtime.live_reactor import Reactor
from tflo.reactor.runtime.loop_thread import LoopBound, on_loop
from tflo.reactor.sinks.delivery import Sink
from tflo.reactor.state.criteria import resolved
from tflo.reactor.state.deliveries import FAILED_FIRES, key_bytes, overtaken_error
from tflo.reactor.state.fires import DeadLetter, DeadLetters, Fire
from tflo.reactor.state.ledger import (
    COMMAND,
    DISCARD,
    DISCARD_ALL,
    FORGET,
    MANUAL,
    PAUSE,
    REPLAY,
    Entry,
    log,
)
from tflo.rows import detached
from tflo.serialization import codec
from tflo.service.errors import UnknownNameError, check_count
from tflo.service.health import Health

_ALL = 1 << 62
_LETTERS_AT_ONCE = 500


class ReactorHandle(LoopBound):
    """Watches and controls one reactor. It outlasts upgrades.

    Await its coroutines on the runtime's loop. Any thread may call its plain methods.
    """

    def __init__(self, reactor: Reactor) -> None:
        self._bind_to_running_loop()
        self.running = reactor
        self.upgrade_error: str | None = None
        """Why a newer version of the reactor's package was not loaded, if one was not."""

    @property
    def spec(self) -> ReactorSpec:
        """How the reactor was declared."""
        return self.running.spec

    @property
    def name(self) -> str:
        """The reactor's name."""
        return self.spec.name

    @property
    @on_loop
    def health(self) -> Health:
        """The reactor's health, of which `status()["cause"]` gives the cause."""
        return self.running.health

    def pause(self) -> None:
        """Fire no more until `resume`, but go on taking boundaries. A store keeps the pause."""
        self._set_paused(True)

    def resume(self) -> None:
        """Fire again, starting with what became due meanwhile."""
        self._set_paused(False)

    @on_loop
    def _set_paused(self, paused: bool) -> None:
        self.running.paused = paused
        self.running.submit_at_once([PAUSE, paused])
        self.running.work.wake()
        self.running.wake()

    async def durable(self) -> None:
        """Wait until every change so far, such as a pause or a discard, would survive a crash."""
        self._refuse_other_loops()
        await self.running.durable()

    def is_paused(self) -> bool:
        """Whether the reactor is paused."""
        return self.running.paused

    def _ask(self, entry: Entry) -> asyncio.Future[Any]:
        self._refuse_other_loops()
        if self.running.has_ended:
            raise self.running.stopped_error()
        answer = asyncio.get_running_loop().create_future()
        self.running.submit(detached(entry), answer)
        return answer

    async def force_fire(self, key: Any = None) -> Fire:
        """Fire on the cache as it is, even while paused. A keyed reactor needs a key."""
        fire: Fire = await self._ask([MANUAL, self._key(key, {}), None, False])
        return fire

    async def fire_with(
        self, inputs: Mapping[str, Any], replace: bool = False, key: Any = None
    ) -> Fire:
        """Fire on the given inputs. They become the cache only if `replace`."""
        for source in inputs:
            self._declared(source)
        fire: Fire = await self._ask([MANUAL, self._key(key, inputs), dict(inputs), replace])
        return fire

    def _declared(self, source: str) -> Accumulator:
        self._refuse_other_loops()
        if source not in self.spec.accumulators:
            raise UnknownNameError(
                f"The reactor {self.name!r} has no source {source!r}. "
                f"It has {list(self.spec.accumulators)}."
            )
        return self.running.ledger.accumulators[source]

    def _window(self, source: str) -> Any:
        if (accumulator := self._declared(source)).kind != "window":
            raise ValueError(
                f"The source {source!r} is no window accumulator. Its kind is {accumulator.kind!r}."
            )
        return accumulator

    @on_loop
    def accumulator(self, source: str) -> Accumulator:
        """A source's accumulator, which has taken every event so far. Do not change it.

        Read it before the next `await`. While a checkpoint is being copied this blocks the event
        loop, unless you `await settled()` first.
        """
        accumulator = self._declared(source)
        self.running.catch_up()
        return accumulator

    async def settled(self) -> None:
        """Wait until no checkpoint is being copied, so that `accumulator` does not block."""
        while (
            self.running.deferred is not None
            and self.running.has_replayed
            and not self.running.has_ended
        ):
            await self.running.changed.wait()

    async def command(self, source: str, name: str, *arguments: Any) -> Any:
        """Call an accumulator's `command`, and return its answer once the command is durable."""
        self._declared(source)
        reactor = self.running
        answer = await self._ask([COMMAND, source, name, list(arguments)])
        await reactor.durable()
        return answer

    @on_loop
    def peek(self, source: str, record: Any) -> Any:
        """The `Row` that a window accumulator would give for a record. Nothing changes."""
        self._window(source)
        return self.running.window_to_look_up(source).peek(record)

    async def forget(self, source: str, values: Mapping[str, Any]) -> Any:
        """Erase the keys that have these values in these fields, from a window and from the cache.

        Returns how many keys the window erased. Fires and dead letters are left as they are.
        """
        key, reactor = self._window(source).options.get("key") or (), self.running
        fields = [key] if isinstance(key, str) else list(key) if isinstance(key, Sequence) else []
        erased = self._ask([COMMAND, source, "forget", [dict(values)]])
        reactor.submit([FORGET, fields, detached(dict(values))])
        answer = await erased
        await reactor.durable()
        return answer

    async def repair(self, source: str) -> Any:
        """Bring back a window accumulator's watermark, if it has run ahead of the wall clock."""
        self._window(source)
        return await self.command(source, "repair")

    def _key(self, key: Any, inputs: Mapping[str, Any]) -> Any:
        """The key of a manual fire: the given one, or else the one that the inputs share."""
        if self.spec.key is None:
            return None
        try:
            keys = {tuple(key) if isinstance(key, list) else key} - {None}
            keys = keys or set(map(self.running.ledger.criteria.key_of, inputs.values()))
        except (LookupError, TypeError):
            keys = set()
        if len(keys) != 1:
            raise ValueError(f"The reactor {self.name!r} is keyed, so a manual fire needs one key.")
        return keys.pop()

    async def get_state(self) -> dict[Any, Any]:
        """Each source's cached boundary. For a keyed reactor, such a dict for each key."""
        self._refuse_other_loops()
        await self.running.changed.until(
            lambda: not self.running.deferred or not self.running.has_started
        )
        criteria = self.running.ledger.criteria
        if self.spec.key is None:
            return resolved(criteria.cached(None))
        return {key: resolved(slot.cache) for key, slot in criteria.slots.items()}

    @on_loop
    def status(self) -> dict[str, Any]:
        """A summary that can be written as JSON."""
        reactor, spec = self.running, self.spec
        failing = sorted({source for source, _ in reactor.problems})
        return {
            "name": spec.name,
            "health": str(self.health),
            "cause": " ".join(causes(reactor)) or None,
            "paused": reactor.paused,
            "mode": spec.mode,
            "strategy": spec.strategy,
            "accumulators": list(spec.accumulators),
            "criteria": list(spec.criteria),
            "graphs": [graph.name for graph in reactor.graphs],
            "waiting": [] if reactor.is_open else failing,
            "disconnected": failing if reactor.is_open else [],
            **figures(reactor),
            "error": reactor.error
            or (reactor.journal and reactor.journal.error)
            or self.upgrade_error,
        }

    @on_loop
    def fires(self) -> Listener:
        """The fires from now until the reactor stops, for `async for`.

        A listener that falls behind by more than the retention misses fires. A subscriber (see
        `subscribe`) misses none.
        """
        return Listener(self.running.fires)

    async def recent_fires(self, limit: int = 100) -> list[Fire]:
        """The latest fires, oldest first."""
        return await self.running.fires.last(limit)

    def dead_letters(self) -> DeadLetters:
        """All the dead letters, by id. With a store this blocks: a service uses the pages."""
        return DeadLetters(self._read_letters(0, _ALL))

    async def dead_letter_page(self, after: int = 0, limit: int = 100) -> list[DeadLetter]:
        """The first `limit` dead letters whose ids are above `after`, by id."""
        self._refuse_other_loops()
        check_count(limit, "limit", _ALL)
        if type(after) is not int or not 0 <= after <= _ALL:
            raise ValueError(f"after must be a dead letter's id, or 0, but is {after!r}.")
        query, journal = self._letter_query(after, limit), self.running.journal
        return await journal.store.read(query) if journal else query(None)

    @on_loop
    def _letter_query(self, after: int, limit: int) -> Callable[[Any], list[DeadLetter]]:
        return self.running.letters.query(after, limit)

    def _read_letters(self, after: int, limit: int) -> list[DeadLetter]:
        query, journal = self._letter_query(after, limit), self.running.journal
        return journal.store.read_now(query) if journal else query(None)

    def _letter(self, number: int) -> DeadLetter:
        book, letters = self.running.ledger.letters, []
        if type(number) is int and 0 < number < _ALL and number not in book.claimed:
            held = book.changes.letters.get(number)
            letters = [held] if held else self._read_letters(number - 1, 1)
        if not letters or letters[0].id != number:
            raise UnknownNameError(f"The reactor {self.name!r} has no dead letter {number!r}.")
        return letters[0]

    def _objection(self, letter: DeadLetter, force: bool) -> str | None:
        """Why a delivery may not be replayed, if it may not."""
        if not (letter.packed_fire and letter.source is not None):
            return None
        ledger, fire = self.running.ledger, Fire.unpacked(letter.packed_fire, ("", ""))
        if letter.source not in ledger.subscribers:
            return (
                f"There is no sink {letter.source!r} any more. Subscribe it, or discard the letter."
            )
        if force:
            return None
        latest = fire.overtaken_by or ledger.deliveries.latest_delivered(letter.source, fire)
        if latest is None:
            return (
                f"It is not known whether the sink has taken a later fire of the key {fire.key!r}. "
                "Discard the letter, or replay it with force=True."
            )
        return overtaken_error(fire, latest) if latest > fire.id else None

    def _settle(self, kind: int, letter: DeadLetter, force: bool = False) -> asyncio.Future[Any]:
        """Submit the replay or the discarding of a letter, which no one else may then take."""
        book, entry = self.running.ledger.letters, list[Any]((kind, letter.id))
        if kind == REPLAY:
            record = book.has_store and codec.decode(codec.encode_loosely(book.record_of(letter)))
            entry += [record, force]
        elif letter.packed_fire:
            entry += [letter.source, key_bytes(letter.key)]
        elif letter.kind == "fire":
            entry += [FAILED_FIRES, key_bytes(Fire(letter.id, letter.key, letter.payload, 0).key)]
        if self.running.deferred is not None:
            book.claimed.add(letter.id)
        return self._ask(entry)

    @on_loop
    def replay(self, id: int, *, force: bool = False) -> asyncio.Future[Fire | None]:  # noqa: A002
        """Run a dead-lettered fire's failed graphs again, or take a dead-lettered event again.

        The fire keeps its id. The replay happens whether or not the result is awaited, and a second
        failure makes a dead letter again. A delivery raises `ReactorError`, unless `force`, if its
        sink has since taken a later fire of its key: the receiver would end on the older one.
        A fire runs all the same, but its delivery is then a dead letter, unless `force`.
        """
        letter = self._letter(id)
        if objection := self._objection(letter, force):
            raise OutOfDateError(f"Dead letter {id} was not replayed. {objection}")
        return self._settle(REPLAY, letter, force)

    @on_loop
    def discard(self, id: int) -> None:  # noqa: A002
        """Drop a dead letter for good."""
        self._settle(DISCARD, self._letter(id))

    async def replay_all(self, *, force: bool = False) -> int:
        """Replay, in order and once each, the dead letters that there are now. Returns how many.

        It waits for room like a sender, and returns once the replays are durable. Deliveries that
        `replay` would refuse are left as they are, with a warning.
        """
        self._refuse_other_loops()
        reactor, after, count = self.running, 0, 0
        left, objection = 0, None
        end, book = reactor.ledger.next_id, reactor.ledger.letters
        while True:
            await reactor.changed.until(lambda: reactor.has_ended or reactor.has_room())
            removals = book.removals
            page = await self.dead_letter_page(after, min(_LETTERS_AT_ONCE, self.spec.capacity))
            if reactor.has_ended:
                raise reactor.stopped_error()
            if book.removals != removals:  # Some of the page may have been taken meanwhile.
                continue
            if not (page := [one for one in page if one.id < end]):
                if left:
                    log.warning("%d dead letters were not replayed. %s", left, objection)
                await reactor.durable()
                return count
            replays = []
            for letter in (one for one in page if one.id not in book.claimed):
                if why := self._objection(letter, force):
                    left, objection = left + 1, why
                else:
                    replays.append(self._settle(REPLAY, letter, force))
            after, count = page[-1].id, count + len(replays)
            await asyncio.gather(*replays)
            await asyncio.sleep(0)

    async def discard_all(self) -> int:
        """Drop every dead letter for good. Returns how many there were, once that is durable."""
        self._refuse_other_loops()
        reactor = self.running
        await reactor.changed.until(lambda: reactor.has_ended or reactor.letters.is_counted)
        count: int = await self._ask([DISCARD_ALL])
        await reactor.durable()
        return count

    @on_loop
    def subscribe(self, name: str, function: Callable[[Fire], Any] | Sink) -> None:
        """Call a function, sync or async, with every fire in order, at least once.

        The position is saved under `name`, and a new name starts at the oldest fire that is kept.
        A call that raises is repeated with back-off. A sink, such as a `webhook`, keeps the order
        of each key instead, and under a new name it starts at the next fire. In a reactor's first
        minute, as in `on_start`, it also gets the fires that this start has made.
        """
        self.running.subscribe(name, function)

    @on_loop
    def unsubscribe(self, name: str) -> None:
        """End a subscription, and stop keeping fires for it."""
        self.running.unsubscribe(name)
