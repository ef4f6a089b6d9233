"""Admission, which finds a batch's late records before any record changes the graph."""

from tflo.engine.state import (
    FOREIGN,
    FOREIGN_LATE,
    LATE,
    NO_KEY,
    NO_TIME,
    Core,
    earlier,
    header,
    key_clock,
    later,
    waiting,
)
from tflo.engine.watermarks import next_due
from tflo.errors import LimitError
from tflo.native.jit import native, parallel_entry
from tflo.native.memory import int32s, ints, unlikely
from tflo.plan.triggers import Clock

ADMITTED = -1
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
def _key_limits(core: Core, slot: int) -> tuple[int, int]:
    """The earliest time that a key accepts without a shared watermark, and its latest time."""
    key = header(core, slot)
    earliest = max(_reached(core, slot), earlier(key.checked, core.delay))
    latest = max(key.last, key.checked, core.watermark)
    if core.buffers:
        earliest = max(earliest, waiting(core, slot).watermark)
        latest = max(latest, waiting(core, slot).latest)
    return max(earliest, core.watermark) if core.clock >= Clock.PER_KEY else earliest, latest


@native
def admit(core: Core) -> int:
    """Mark the late records. Return `ADMITTED`, or the index of the first that is refused."""
    batch = core.batch
    slots, times, watermarks = int32s(batch.slots), ints(batch.times), ints(batch.watermarks)
    shared = core.clock == Clock.SHARED
    keys = _keys_with_state(core) if shared else 1
    for index in range(batch.count if batch.times else 0):
        slot, ts = slots[index], times[index] * batch.scale
        earliest, latest = batch.watermark if shared else NO_TIME, batch.latest
        if slot >= 0 and not shared:
            earliest, own = _key_limits(core, slot)
            latest = own if core.jumps_by_key else latest
        elif slot >= 0 and unlikely(ts < core.ahead):
            earliest = max(earliest, _reached(core, slot))
        jumps = core.max_jump and latest != NO_TIME and ts > later(latest, core.max_jump)
        watermark = batch.watermark
        if slot == NO_KEY:
            pass
        elif ts >= earliest and ts != NO_TIME and not jumps:
            if (shared or slot >= 0) and _closes_too_many(core, latest, ts, keys):
                return index
            batch.latest, watermark = max(batch.latest, ts), max(earliest, earlier(ts, core.delay))
            if shared:
                watermark = batch.watermark = max(batch.watermark, earlier(ts, core.delay))
            if slot >= 0 and (core.period or not shared):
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


@native
def admit_tick(core: Core, ts: int) -> bool:
    """Move the batch's watermark without a record, and return whether that is allowed."""
    batch = core.batch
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
