"""Admission, which finds a batch's late records before any record changes the graph."""

from tflo.engine.state import (
    FOREIGN,
    FOREIGN_LATE,
    LATE,
    NO_KEY,
    NO_TIME,
    TIMELESS,
    Batch,
    Core,
    earlier,
    header,
    key_clock,
    later,
    scope_at,
    scope_slots,
    waiting,
)
from tflo.engine.watermarks import next_due
from tflo.errors import LimitError
from tflo.native.jit import native, parallel_entry
from tflo.native.memory import int32s, ints, local_copy, unlikely
from tflo.plan.triggers import Clock

ADMITTED = -1
HAS_NO_TIME, LEAPT, JUMPED, WENT_BACK = range(4)
MOST_EMPTY_WINDOWS = 10_000_000
"""How many empty windows one move of the watermark may close, over all keys."""
FEW_EMPTY_WINDOWS = 100
"""This many empty windows for each key are always allowed."""
_LONG_FLUSH = (
    f"A flush would close over {MOST_EMPTY_WINDOWS:,} empty windows at once. "
    "Advance to the latest time in smaller steps first."
)


@native
def begin(core: Core, count: int) -> None:
    """Start a batch of `count` records."""
    batch = core.batch
    batch.count = batch.records = count
    batch.watermark, batch.latest = core.watermark, core.latest
    batch.late = batch.unowned = batch.rejected = batch.positions = core.events.count = 0
    batch.side_records = batch.lookups = batch.placing = 0
    batch.ending = batch.leaps = False


@native
def _closes_too_many(core: Core, start: int, ts: int, keys: int) -> bool:
    """Whether moving a watermark would close too many empty windows."""
    if not core.period or start == NO_TIME or ts <= start:
        return False
    core.batch.behind, windows = start, (float(ts) - float(start)) / core.period
    core.batch.leaps = windows > FEW_EMPTY_WINDOWS and windows * keys > MOST_EMPTY_WINDOWS
    return core.batch.leaps


@native
def _keys_with_state(core: Core) -> int:
    if core.keyed:
        return core.keys.count - core.keys.fresh.count
    return core.blocks.count and max(header(core, 0).last, header(core, 0).checked) != NO_TIME


@native
def _reached(core: Core, slot: int) -> int:
    """The time of a key's latest step, for a record or a timer."""
    last = header(core, slot).last
    return max(last, key_clock(core, slot).fired) if core.clock else last


@native
def key_limits(core: Core, slot: int) -> tuple[int, int]:
    """The earliest time that a key accepts without a shared watermark, and its latest time."""
    key = header(core, slot)
    earliest = max(_reached(core, slot), earlier(key.checked, core.delay))
    latest = max(key.last, key.checked, core.watermark)
    if core.buffers:
        earliest = max(earliest, waiting(core, slot).watermark)
        latest = max(latest, waiting(core, slot).latest)
    return max(earliest, core.watermark) if core.clock >= Clock.PER_KEY else earliest, latest


@native
def _bounds(core: Core, slot: int, ts: int) -> tuple[int, int]:
    """The earliest time that is allowed for an item, and the latest so far."""
    batch, shared = core.batch, core.clock == Clock.SHARED
    earliest, latest = batch.watermark if shared else NO_TIME, batch.latest
    if slot >= 0 and not shared:
        earliest, own = key_limits(core, slot)
        latest = own if core.jumps_by_key else latest
    elif slot >= 0 and unlikely(ts < core.ahead):
        earliest = max(earliest, _reached(core, slot))
    return earliest, latest


@native
def _decide(core: Core, index: int, second: int, ties: bool) -> None:
    """Replace the first instant of a local time by its second, if the first would be late."""
    slot, first = int32s(core.batch.slots)[index] + 0, ints(core.batch.times)[index]
    is_past = first < _bounds(core, slot, first)[0]
    if ties and slot >= 0:
        key = header(core, slot)
        buffered = waiting(core, slot).latest if core.buffers else NO_TIME
        is_past |= first == max(key.last, key.checked, buffered)
    if is_past:
        ints(core.batch.times)[index] = second


@native
def _limits(core: Core, index: int, seconds: int, ties: bool) -> tuple[int, int, int, bool]:
    """An item's time, the earliest that is allowed, the latest so far, and whether it jumps.

    Under `Clamp`, a time that is only a little behind is replaced by the earliest.
    """
    if unlikely(seconds != 0) and ints(seconds)[index] != NO_TIME:
        _decide(core, index, ints(seconds)[index], ties)
    batch = core.batch
    ts = ints(batch.times)[index] * batch.scale
    earliest, latest = _bounds(core, int32s(batch.slots)[index] + 0, ts)
    if unlikely(ts < earliest) and ts != NO_TIME and ts >= earlier(earliest, core.slack):
        ts = ints(batch.times)[index] = earliest  # Under Clamp, the column is a copy with scale 1.
    jumps = core.max_jump != 0 and latest != NO_TIME and ts > later(latest, core.max_jump)
    return ts, earliest, latest, jumps


@native
def admit(core: Core, seconds: int, ties: bool) -> int:
    """Mark the late records. Return `ADMITTED`, or the index of the first that is refused.

    `seconds` is null, or a column with the second instant of each local time that is undecided, and
    `NO_TIME` for the others. With `ties`, one that equals its key's latest time is the second too.
    """
    own = local_copy(core)  # Its fields stay in registers, where a maximum needs no branch.
    refused, batch = _admit_items(own, seconds, ties), core.batch
    batch.watermark, batch.latest, batch.late = (
        own.batch.watermark,
        own.batch.latest,
        own.batch.late,
    )
    batch.behind, batch.leaps = own.batch.behind, own.batch.leaps
    return refused


@native
def _admit_items(core: Core, seconds: int, ties: bool) -> int:
    batch = core.batch
    slots, watermarks = int32s(batch.slots), ints(batch.watermarks)
    shared = core.clock == Clock.SHARED
    keys = _keys_with_state(core) if shared else 1
    for index in range(batch.count if batch.times else 0):
        slot, watermark = slots[index], batch.watermark
        ts, earliest, latest, jumps = _limits(core, index, seconds, ties)
        if slot in (NO_KEY, TIMELESS):
            pass
        elif ts >= earliest and ts != NO_TIME and not jumps:
            if (shared or slot >= 0) and _closes_too_many(core, latest, ts, keys):
                return index
            batch.latest, watermark = max(batch.latest, ts), max(earliest, earlier(ts, core.delay))
            if shared:
                watermark = batch.watermark = max(batch.watermark, earlier(ts, core.delay))
            if slot >= 0 and (core.period or not shared or seconds):
                key = header(core, slot)
                keys += shared and max(key.last, key.checked) == NO_TIME
                key.checked = max(key.checked, ts)
        elif slot == FOREIGN:
            slots[index] = FOREIGN_LATE
        else:
            if not core.drops_late:
                batch.behind = latest if jumps else earliest
                return index
            slots[index] = LATE
            batch.late += 1
        if batch.watermarks:
            watermarks[index] = watermark
    return ADMITTED


def why_refused(batch: Batch, ts: int) -> int:
    """Why the item with this time was refused. An exported graph has this function compiled."""
    if ts == NO_TIME:
        return HAS_NO_TIME
    return LEAPT if batch.leaps else JUMPED if ts > batch.behind else WENT_BACK


@native
def _has_taken(core: Core, index: int, ts: int) -> bool:
    """Whether any of an item's keys has taken a record of this time, or a later one."""
    found = header(core, int32s(core.batch.slots)[index]).last >= ts
    for number in range(core.scope_count):
        scope, slots = scope_at(core, number), ints(core.batch.inputs)[scope_slots(core, number)]
        slot = ints(slots)[index]
        found |= slot >= 0 and not scope.is_table and header(scope, slot).last >= ts
    return found


@native
def admit_lookups(core: Core, is_peek: bool, inclusive: bool, seconds: int, ties: bool) -> int:
    """Do as `admit` does for a batch of lookups, which move no watermark.

    A query that is not `inclusive` is late once a record of its own time is in the state.
    """
    batch, slots = core.batch, int32s(core.batch.slots)
    for index in range(batch.count if batch.times else 0):
        ts, earliest, latest, jumps = _limits(core, index, seconds, ties)
        jumps &= is_peek  # A query may follow records that are yet to be admitted.
        if slots[index] < 0:
            continue
        is_behind = ts < earliest or (not inclusive and _has_taken(core, index, ts))
        if is_behind or jumps or ts == NO_TIME:
            if not core.drops_late:
                batch.behind = latest if jumps else earliest
                return index
            slots[index] = LATE
    return ADMITTED


@native
def admit_tick(core: Core, first: int, second: int) -> bool:
    """Move the batch's watermark without a record, and return whether that is allowed.

    `second` is `NO_TIME`, unless the time is a local one that is undecided.
    """
    batch = core.batch
    ts = max(first, second) if first < batch.watermark else first
    start = next_due(core) if core.period and core.clock != Clock.SHARED else batch.latest
    if _closes_too_many(core, start, ts, _keys_with_state(core)):
        return False
    batch.watermark, batch.latest = max(batch.watermark, ts), max(batch.latest, ts)
    return True


@native
def admit_end(core: Core) -> None:
    """Mark the batch as the last one, so that a flush follows it."""
    core.batch.ending = True
    if core.clock == Clock.SHARED:
        if core.period and _closes_too_many(
            core, next_due(core), core.batch.latest, _keys_with_state(core)
        ):
            raise LimitError(_LONG_FLUSH)
        core.batch.watermark = core.batch.latest


@native
def retract(core: Core) -> None:
    """Undo what `admit` wrote to the keys' state."""
    batch = core.batch
    for index in range(batch.count if batch.slots else 0):
        if 0 <= int32s(batch.slots)[index] < core.blocks.count:
            header(core, int32s(batch.slots)[index]).checked = NO_TIME


@parallel_entry
def is_sorted(times: int, count: int) -> bool:
    """Whether no time is earlier than the one before it."""
    falls = 0
    for index in range(count - 1):
        falls += ints(times)[index + 1] < ints(times)[index]
    return falls == 0
