"""Admission: find the late records of a batch before any of it changes the graph."""

from tflo.engine.core import LATE, NO_KEY, NO_TIME, Core, header
from tflo.native.jit import native, parallel_entry
from tflo.native.memory import int32s, ints

ADMITTED = -1


@native
def admit(core: Core) -> int:
    """Mark the late records. If the policy refuses them, give the first one's index instead."""
    batch = core.batch
    batch.latest, batch.late = core.latest, 0
    if not batch.times:
        return ADMITTED
    slots, times = int32s(batch.slots), ints(batch.times)
    for index in range(batch.count):
        if slots[index] == NO_KEY:
            continue
        key = header(core, slots[index])
        earliest = max(key.last, key.checked)
        ts = times[index] * batch.scale
        if ts >= earliest and ts != NO_TIME:
            key.checked = ts
            batch.latest = max(batch.latest, ts)
        elif core.drops_late:
            slots[index] = LATE
            batch.late += 1
        else:
            batch.behind = earliest
            return index
    return ADMITTED


@native
def retract(core: Core) -> None:
    """Undo `admit`."""
    batch = core.batch
    for index in range(batch.count if batch.slots else 0):
        if int32s(batch.slots)[index] >= 0:
            header(core, int32s(batch.slots)[index]).checked = NO_TIME


@parallel_entry
def is_sorted(times: int, count: int) -> bool:
    """Whether no time is earlier than the one before it."""
    falls = 0
    for index in range(count - 1):
        falls += ints(times)[index + 1] < ints(times)[index]
    return falls == 0
