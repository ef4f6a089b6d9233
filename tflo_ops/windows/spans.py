"""Tracks which samples are in a session or a tumbling window, and when the window closes."""

import enum
import math

from tflo.engine.restore_checks import require
from tflo.engine.state import NEVER, NO_TIME, earlier, later
from tflo.engine.timers import REACH, Alarm
from tflo.native import ring
from tflo.native.arena import Arena
from tflo.native.jit import native
from tflo.native.memory import floats, ints, unlikely
from tflo.native.structs import Struct
from tflo_ops.windows import samples
from tflo_ops.windows.samples import Bounds, Change, Samples, Strides, gallop, move, time_of


class Closed(enum.Enum):
    """Why a window closed."""

    Gap = 0
    """A session had no sample for longer than its gap."""
    MaxLength = 1
    """A session reached its greatest length."""
    Boundary = 2
    """A tumbling window reached its end."""
    End = 3
    """The input ended."""


_GAP, _MAX_LENGTH, _BOUNDARY, _END = (float(reason.value) for reason in Closed)
NOT_OPEN = -1.0
"""The reason given for a window that has not started at a flush, and so gives no row."""

Closing = tuple[int, int, float]
"""A window's start, its end, and why it closed."""


class Extent(Struct):
    """The bounds and the count of the window that closes next."""

    count: int  # The number of samples. It stays 0 in a hopping window, whose ring counts them.
    start: int  # The time of a session's first sample.
    end: int  # The time of a session's last sample, or a tumbling window's upper bound.


@native
def enter(
    window: Samples, arena: Arena, strides: Strides, extent: Extent, x: float, holds_all: bool
) -> Change:
    """Add a sample to a window that none leaves. Unless it `holds_all`, only the last is kept.

    Even a window that `holds_all` lacks the samples from before a migration that made it so.
    """
    entries, count = window.ring, extent.count
    if count == 0:
        window.pivot = x + 0.0
        ring.trim(entries, arena, strides[0])
    if not holds_all:
        window.flip = entries.head = entries.end
    dropped = count - (entries.end - entries.head)
    floats(ring.push(entries, arena, strides[0]))[0] = x + 0.0
    window.tail, extent.count = entries.end, count + 1
    return Change(entries.head, entries.end - 1, count == 0, False, dropped, 0)


@native
def unchanged(window: Samples, extent: Extent) -> Change:
    """A `Change` that changes nothing, with which the aggregates can be read."""
    head, tail = window.ring.head, window.tail
    return Change(head, tail, extent.count == 0, False, extent.count - (tail - head), 0)


@native
def _empty(window: Samples, extent: Extent) -> None:
    window.flip = window.ring.head = window.tail
    extent.count = 0


@native
def extend_session(extent: Extent, alarm: Alarm, ts: int, gap: int, longest: int) -> None:
    """Move a session's end for a sample that is about to enter. `longest` is 0 for no limit."""
    if not alarm.is_set():
        extent.start = ts
    extent.end = ts
    limit = later(extent.start, longest) if longest else NEVER
    if later(ts, gap) < limit:
        alarm.set(later(ts, gap))
    elif alarm.due != limit or alarm.order < REACH:
        alarm.set_on_reach(limit)


@native
def close_session(window: Samples, extent: Extent, alarm: Alarm, ending: bool) -> Closing:
    """Close a session, after its statistics have been read."""
    reason = _END if ending else _GAP if alarm.order < REACH else _MAX_LENGTH
    alarm.clear()
    _empty(window, extent)
    return extent.start, extent.end, reason


@native
def place(
    extent: Extent, alarm: Alarm, ts: int, size: int, every: int, offset: int, empty: bool
) -> bool:
    """Open the first window that ends after `ts`, if none is open. Say whether `ts` is in it."""
    if unlikely(not alarm.is_set()):
        past_end = ((ts % every - offset % every) % every - size % every) % every
        extent.end = later(ts, every - past_end)
        if not empty and ts < earlier(extent.end, size):
            return False
        alarm.set_on_reach(extent.end)
    return ts >= earlier(extent.end, size)


@native
def _next_window(extent: Extent, alarm: Alarm, size: int, every: int, through: int) -> None:
    """Go on to the next window, if that starts no later than `through`."""
    alarm.clear()
    end = later(extent.end, every)
    if earlier(end, size) <= through and end > extent.end:
        extent.end = end
        alarm.set_on_reach(end)


@native
def close_window(
    window: Samples,
    extent: Extent,
    alarm: Alarm,
    ending: bool,
    ts: int,
    size: int,
    every: int,
    empty: bool,
    stride: int,
) -> Closing:
    """Close a tumbling or hopping window, after its statistics have been read."""
    start, end, through = earlier(extent.end, size), extent.end, NO_TIME
    if extent.count:
        _empty(window, extent)
    elif window.tail > window.ring.head:
        through = time_of(window.ring, window.tail - 1, stride)
    if empty:
        through = ts if ending else NEVER
    _next_window(extent, alarm, size, every, through)
    return start, end, NOT_OPEN if start > ts else _END if ending else _BOUNDARY


@native
def enter_hopping(window: Samples, arena: Arena, strides: Strides, x: float, ts: int) -> Change:
    """Add a sample to overlapping windows."""
    entry = ring.push(window.ring, arena, strides[0])
    floats(entry)[0], ints(entry)[1] = x + 0.0, ts
    return move(window, arena, strides, Bounds(window.ring.head, window.ring.end, False, False))


@native
def hop(window: Samples, arena: Arena, strides: Strides, extent: Extent, size: int) -> Change:
    """Evict the samples that are older than the window which is about to close."""
    head = gallop(window.ring, strides[0], window.ring.head, earlier(earlier(extent.end, size), 1))
    return move(window, arena, strides, Bounds(head, window.tail, False, False))


@native
def check(window: Samples, extent: Extent, alarm: Alarm, hops: bool) -> None:
    """Check the restored state of a session, or of a tumbling or hopping window."""
    held = window.ring.end - window.ring.head
    require(window.tail == window.ring.end and 0 <= extent.count < REACH)
    require(alarm.is_set() or not extent.count)
    if hops:
        require(extent.count == 0 and (held == 0 or window.flip > window.ring.head))
    else:
        require(window.flip == window.ring.head and abs(window.pivot) < math.inf)
        require(min(extent.count, 1) <= held <= extent.count)


@native
def revive(window: Samples, arena: Arena, strides: Strides, extent: Extent, now: int) -> Change:
    """Check the restored samples of a window that none leaves.

    If the ring has them all, the change rebuilds every aggregate. Otherwise the pivot and the
    stacked aggregates stay as they were saved, and the others follow the samples that it has.
    """
    pivot, head, tail = window.pivot, window.ring.head, window.tail
    samples.revive(window, arena, strides, False, now)
    has_all = 0 < extent.count == tail - head
    if not has_all:
        window.pivot = pivot
    return Change(head, tail, has_all, True, 0, 0)


@native
def keep_last(window: Samples) -> None:
    """Drop all samples but the last, as `enter` would have done."""
    window.flip = window.ring.head = max(window.ring.head, window.tail - 1)


@native
def check_bound(extent: Extent, alarm: Alarm) -> None:
    """Check that a restored tumbling window closes at its end."""
    require(not alarm.is_set() or (alarm.due == extent.end and alarm.order >= REACH))
