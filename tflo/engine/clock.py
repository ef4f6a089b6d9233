"""Moving the clock: fire the keys' timers in order, forget idle keys, and close at a flush."""

from tflo.engine.core import NEVER, NO_TIME, Core, Event, Lane, block, clocked, header, later
from tflo.engine.timers import REACH, Alarm
from tflo.errors import LimitError
from tflo.native import heap
from tflo.native.arena import Piece, append, resize_piece
from tflo.native.heap import NOWHERE, Item
from tflo.native.jit import native, rarely
from tflo.native.memory import call, copy, int32s, ints, octets, view
from tflo.native.structs import WORD

BEFORE, WITH, AFTER = range(3)
GROUPS = 128
"""Keys are shared out between threads in so many groups."""
_EXPIRY = -1  # in place of a timer's order
MOST_FIRINGS = 50_000_000
_FIRINGS = (
    f"One move of the clock fired over {MOST_FIRINGS:,} timers. "
    "Is a timer's period far too short, or a time far too late?"
)


@native
def add_event(core: Core, lane: Lane, slot: int, place: int, ts: int, position: int) -> int:
    """Start a row in which events tick, and give the address of its outputs' words."""
    address = append(lane.events, core.event_size)
    event = view(Event, address)
    event.place, event.due, event.order = place, lane.firing, lane.firing_order
    event.ts, event.slot, event.position = ts, slot, position
    return address + 6 * WORD


@native
def _earliest(core: Core, slot: int) -> tuple[int, int]:
    """The due time and order of a key's next timer or, if it has none, of its expiry."""
    due, order = NEVER, 0
    for index in range(ints(core.alarms)[0]):
        alarm = view(Alarm, block(core, slot) + ints(core.alarms)[1 + index])
        if alarm.due < due or (alarm.due == due and alarm.order < order):
            due, order = alarm.due, alarm.order
    if due == NEVER and core.ttl and header(core, slot).last != NO_TIME:
        return later(header(core, slot).last, core.ttl + 1), _EXPIRY
    return due, order


@rarely
def _queue_at(core: Core, lane: Lane, slot: int, due: int, order: int) -> None:
    at, places = int32s(core.places.data)[slot] + 0, core.places.data
    clocked(core, slot).due = due
    if at == NOWHERE:
        if due != NEVER:
            heap.push(lane.queue, lane.arena, (due, order, slot), places)
    elif due == NEVER:
        heap.remove(lane.queue, at, places)
    else:
        heap.replace(lane.queue, at, (due, order, slot), places)
    lane.due = heap.top(lane.queue)[0] if lane.queue.end else NEVER
    lane.woken = False


@native
def requeue(core: Core, lane: Lane, slot: int) -> None:
    """Give a key its true place in the queue."""
    due, order = _earliest(core, slot)
    _queue_at(core, lane, slot, due, order)


@rarely
def _expire(core: Core, lane: Lane, slot: int) -> None:
    start, offset = block(core, slot), core.state_offset
    for index in range(ints(core.pieces)[0]):
        resize_piece(view(Piece, start + ints(core.pieces)[1 + index]), lane.arena, 0)
    copy(start + offset, core.fresh_block + offset, core.block_size - offset)
    header(core, slot).last = clocked(core, slot).fired = NO_TIME
    int32s(append(lane.expired, 4))[0] = slot


@rarely
def _fire(core: Core, lane: Lane, slot: int, due: int, order: int, place: int) -> int:
    """Fire a key's earliest timers for as long as they stay its earliest. Give how many."""
    if order == _EXPIRY:
        _expire(core, lane, slot)
        return 1
    lane.place, lane.order, lane.repeats, count = place, order & REACH - 1, 0, 0
    next_due, next_order = due, order
    while next_due <= due and next_order != _EXPIRY and (next_due < due or next_order <= order):
        lane.firing, lane.firing_order = next_due, next_order
        lane.ts = next_due - (next_order < REACH)
        call(core.fire, (core, lane, slot, False))
        next_due, next_order = _earliest(core, slot)
        count += 1
    lane.firing = NO_TIME
    return count


@native
def _check_firings(core: Core, count: int) -> None:
    if count > MOST_FIRINGS + 128 * core.keys.count:
        raise LimitError(_FIRINGS)


@rarely
def drain(core: Core, lane: Lane, clock: int, stop: int) -> None:
    """Fire the timers of all of a lane's keys up to a time, no later than before item `stop`."""
    clocks, scale, count = ints(core.batch.clocks), core.batch.clock_scale, 0
    if core.own_clocks:
        lane.cursor = stop
    while lane.due <= clock:
        queued_due, queued_order, slot = heap.top(lane.queue)
        due, order = _earliest(core, slot)
        if due < queued_due or (due == queued_due and order <= queued_order):
            while lane.cursor < stop and clocks[lane.cursor] * scale < due:
                lane.cursor += 1
            count += _fire(core, lane, slot, due, order, 3 * lane.cursor + BEFORE)
            _check_firings(core, count)
            due, order = _earliest(core, slot)
        _queue_at(core, lane, slot, due, order)


@rarely
def _drain_key(core: Core, lane: Lane, slot: int, clock: int, place: int) -> None:
    (due, order), count = _earliest(core, slot), 0
    while due <= clock:
        count += _fire(core, lane, slot, due, order, place)
        _check_firings(core, count)
        due, order = _earliest(core, slot)
    _queue_at(core, lane, slot, due, order)


@rarely
def before_step(core: Core, lane: Lane, slot: int, item: int, ts: int) -> None:
    """Fire the timers that an item's time has made due."""
    if core.own_clocks:
        _drain_key(core, lane, slot, ts, 3 * item + BEFORE)
    else:
        drain(core, lane, ts, item)


@rarely
def after_step(core: Core, lane: Lane, slot: int, item: int, ts: int) -> None:
    """Queue a key that a step has made due earlier."""
    lane.cursor = item + 1
    if core.own_clocks:
        _drain_key(core, lane, slot, ts, 3 * item + AFTER)
    else:
        requeue(core, lane, slot)


@native
def _key_clock(core: Core, slot: int) -> int:
    key = max(header(core, slot).last, clocked(core, slot).fired)
    return max(core.batch.clock, key) if core.own_clocks else core.batch.clock


@rarely
def close_all(core: Core) -> None:
    """Close what is open, key by key in the order of the steps that set their timers."""
    lane = core.lane
    lane.queue.end, lane.due, lane.place = 0, NEVER, 3 * core.batch.count + BEFORE
    for slot in range(core.blocks.count):
        if header(core, slot).last != NO_TIME:
            due, order = _earliest(core, slot)
            step = (
                order & REACH - 1 if due != NEVER and order >= 0 else clocked(core, slot).position
            )
            heap.push(lane.queue, lane.arena, (_key_clock(core, slot), step, slot), 0)
    while lane.queue.end:
        lane.ts, lane.order, slot = heap.top(lane.queue)
        heap.remove(lane.queue, 0, 0)
        lane.closed = True
        while lane.closed:
            lane.closed = False
            call(core.fire, (core, lane, slot, True))


@rarely
def hand_over(core: Core, source: Lane, target: Lane) -> None:
    """Move the queued keys of the target's share, or all of them, from one lane to another."""
    items, count, places = view(Item, source.queue.data), source.queue.end, core.places.data
    source.queue.end = 0
    for index in range(count):
        value = heap.triple(items[index])
        moves = not target.share or octets(target.share)[value[2] >> core.group_shift & GROUPS - 1]
        lane = target if moves else source
        heap.push(lane.queue, lane.arena, value, places)
    source.due = heap.top(source.queue)[0] if source.queue.end else NEVER
    target.due = heap.top(target.queue)[0] if target.queue.end else NEVER
