"""Steps the records and timers of a graph that can raise, each under a savepoint of its own.

A record that raises is rolled back, with the timers of its key that fired for it. A timer that
raises is rolled back and fired again with the failed node's triggers muted, so that its window
still closes, but nothing reads the result.
"""

from tflo.adapters.record_store import StoreView, keep_quickly
from tflo.adapters.records.row_writer import OutputWriter, RowMaker
from tflo.engine import batch_steps, savepoints, scopes, watermarks
from tflo.engine.savepoints import Recovery, Savepoint
from tflo.engine.state import NO_RECORD, NO_TIME, REJECTED, Core, Event, Worker, scope_at
from tflo.engine.values import no_tick
from tflo.native import cpython as py
from tflo.native.exceptions import caught, succeeds
from tflo.native.heap import Item
from tflo.native.host import hosted, raise_what_is_set
from tflo.native.jit import native, rarely
from tflo.native.memory import (
    address_of,
    bits_of,
    copy,
    external,
    floats,
    int32s,
    ints,
    unlikely,
    view,
)
from tflo.native.structs import WORD, Struct
from tflo.native.vector import append

TIMER = -1
"""In place of the index of a rejected record in the batch."""
_MOST_DROPPED = 100_000
"""How many timers of a key may be dropped for passing the limit, before the graph gives up."""
_SKIPPED = -1
_append = external("PyList_Append", "i:pp")


class Guard(Struct):
    """What `step_items` and `fire_timer` need. `rejections.Rejecter` owns its Python objects."""

    fire_timer: int  # first, where the engine finds it
    step_items: int
    recoveries: int  # the address of each scope's `Recovery`, in the order of `core.scopes`
    timer_point: int
    maker: int
    is_refused: bool  # whether the record that is being pushed has itself been rejected
    store: int  # the address of a `StoreView`
    is_crowded: bool  # whether the record store is due for a collection
    # Python objects:
    rejections: int  # the list of those that have yet to be reported
    reject: int
    skipped: int  # what a decoder gives once it has reported an error of its own
    keep: int  # null if no operator keeps records


@native
def _recovery(guard: Guard, scope: int) -> Recovery:
    recovery: Recovery = view(Recovery, ints(guard.recoveries)[scope])
    return recovery


@hosted
@native
def keep_record(guard: Guard, core: Core, slot: int) -> bool:
    """Keep the record that is being pushed. False means that an exception is set."""
    store = view(StoreView, guard.store)
    if not keep_quickly(store, core.records, slot):
        answer = py.call_with(guard.keep, py.new_int(slot))
        py.drop(answer)
        if not answer:
            return False
    guard.is_crowded = py.dict_size(store.records) > store.capacity
    return True


@hosted
@native
def _decode(guard: Guard, decoder: int, place: int) -> int:
    """Make an output's value, and give how many have been made, `_SKIPPED`, or 0 if it raised."""
    decoded, value = view(RowMaker, guard.maker).decoded, py.call_with(decoder, py.new_int(place))
    failed = not value or _append(decoded, value) != 0
    py.drop(value)
    return 0 if failed else _SKIPPED if value == guard.skipped else py.list_size(decoded)


@hosted
@native
def _count_rejections(guard: Guard) -> int:
    return int(py.list_size(guard.rejections))


@hosted
@native
def _report(guard: Guard, slot: int, item: int, reported: int) -> bool:
    """Queue the exception that is set, after the first `reported`. False means that one is set."""
    error = caught()
    report = py.call_with_ints(guard.reject, slot, item, reported)
    answer: int = py.call(report, error) if report else 0
    py.drop(report)
    py.drop(error)
    py.drop(answer)
    return answer != 0


@rarely
def _drop_empty_events(maker: RowMaker, core: Core, kept: int) -> None:
    """Of the events from one on, drop those in which no output ticks."""
    worker, size = core.worker, core.event_size
    ranks = view(Item, worker.ranks.data)
    for number in range(kept, worker.events.count):
        start, ticks = worker.events.data + number * size, False
        for index in range(maker.count):
            writer = view(OutputWriter, maker.timer_writers)[index]
            words = ints(address_of(view(Event, start)[1]))
            ticks |= writer.is_event and words[writer.first_word] != bits_of(no_tick())
        if ticks:
            copy(worker.events.data + kept * size, start, size)
            ranks[kept] = ranks[number]
            ranks[kept].third, kept = kept * size, kept + 1
    worker.events.count = worker.ranks.count = kept


@native
def _decode_events(guard: Guard, core: Core, first: int) -> None:
    """Make the matches of new events now, since a user's `emit` can raise on them."""
    maker, worker, has_skipped = view(RowMaker, guard.maker), core.worker, False
    for number in range(first, worker.events.count if maker.decoded else 0):
        words = address_of(view(Event, worker.events.data + number * core.event_size)[1])
        for index in range(maker.count):
            writer = view(OutputWriter, maker.writers)[index]
            place = words + WORD * writer.first_word
            if writer.decode and floats(place)[0] == 0:  # Else it did not tick, or is decoded.
                worker.culprit = writer.culprit
                made = _decode(guard, writer.decode, place)
                if not made:
                    raise_what_is_set()
                floats(place)[0] = no_tick() if made == _SKIPPED else made
                has_skipped |= made == _SKIPPED
    if unlikely(has_skipped):
        _drop_empty_events(maker, core, first)


@rarely
def _reject(guard: Guard, core: Core, slot: int, item: int, reported: int) -> bool:
    """Report the exception that is set, and roll back. False means that one is set again."""
    is_queued = _report(guard, slot, item, reported)
    if not _recovery(guard, core.scope_count).revive:  # Compiling it can be interrupted.
        return False
    for index in range(core.scope_count if item == TIMER else 0, core.scope_count + 1):
        scope, recovery = scope_at(core, index), _recovery(guard, index)
        point = view(Savepoint, guard.timer_point if item == TIMER else recovery.record_point)
        if point.slot >= 0:
            savepoints.roll_back(scope, recovery, point)
        if point.slot >= 0 and item != TIMER:  # It may have been the key's only record.
            int32s(append(scope.worker.expired, 4))[0] = point.slot
    guard.is_refused = item != TIMER and not core.buffers
    return is_queued


@rarely
def _fire(guard: Guard, core: Core, slot: int, ending: bool) -> None:
    first = core.worker.events.count
    watermarks.fire_timer(core, core.worker, slot, ending)
    _decode_events(guard, core, first)


def fire_timer(core: Core, worker: Worker, slot: int, ending: bool) -> None:
    """Fire a key's next timer."""
    guard = view(Guard, core.guard)
    point, recovery = view(Savepoint, guard.timer_point), _recovery(guard, core.scope_count)
    savepoints.begin(core, recovery, point, slot)
    while unlikely(not succeeds(_fire, (guard, core, slot, ending))):
        muted, worker.muted = worker.muted, 0
        is_hopeless = muted == -1 or worker.firings > watermarks.MOST_FIRINGS + _MOST_DROPPED
        if is_hopeless or (point.is_nested and watermarks.is_records_doing(worker)):
            raise_what_is_set()
        if not _reject(guard, core, slot, TIMER, _count_rejections(guard)):
            raise_what_is_set()
        worker.muted = -1 if muted & worker.culprit else muted | worker.culprit
        savepoints.begin(core, recovery, point, slot)
    worker.muted = 0
    savepoints.end(core, recovery, point)


@rarely
def _step(guard: Guard, core: Core, slot: int, item: int) -> None:
    first = core.worker.events.count
    batch_steps.step(core, item, item + 1)
    if (
        core.worker.taken.count
        and guard.keep
        and not core.buffers
        and not keep_record(guard, core, slot)
    ):
        raise_what_is_set()
    _decode_events(guard, core, first)


def step_items(guard: Guard, core: Core) -> None:
    """Step the batch in hand: the record being pushed, or those that the buffer released."""
    batch = core.batch
    for item in range(batch.count):
        slot = int32s(batch.slots)[item] + 0
        if not scopes.is_taken(slot) or (core.buffers and ints(batch.positions)[item] == NO_RECORD):
            batch_steps.step(core, item, item + 1)  # It is no record that takes a step.
            continue
        reported = _count_rejections(guard)
        for index in range(core.scope_count + 1):
            scope, recovery = scope_at(core, index), _recovery(guard, index)
            point = view(Savepoint, recovery.record_point)
            point.slot = int32s(scope.batch.slots)[item]
            if point.slot >= 0:
                savepoints.begin(scope, recovery, point, point.slot)
        if not unlikely(not succeeds(_step, (guard, core, slot, item))):
            for index in range(core.scope_count + 1):
                recovery = _recovery(guard, index)
                point = view(Savepoint, recovery.record_point)
                if point.slot >= 0:
                    savepoints.end(scope_at(core, index), recovery, point)
            continue
        core.worker.firing = NO_TIME
        if not _reject(guard, core, slot, item, reported):
            raise_what_is_set()
        int32s(batch.slots)[item], batch.rejected = REJECTED, batch.rejected + 1
