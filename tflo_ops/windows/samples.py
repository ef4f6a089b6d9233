"""Tracks which samples are in a sliding window. `aggregates` keeps results over them.

A window's samples lie in one ring. An entry is the sample, its time if the window is a duration,
and then its partner or any words that an aggregate keeps beside it.

The samples are split at `flip` into the front and the back of Two-Stacks Lite (Tangwongsan, Hirzel
and Schneider, "In-order sliding-window aggregation in worst-case constant time", 2021). When the
front has run out, the window *flips*: the samples that it had before the step become the front.
Their partial results lie in a stack, newest first. They do not depend on the step's own sample, so
peeks can share them (see `previews`).
"""

import math
from typing import NamedTuple

import numpy as np

from tflo.engine.restore_checks import require
from tflo.engine.state import NO_TIME, earlier
from tflo.native import ring
from tflo.native.arena import Arena, Piece, allocate, release, resize_piece
from tflo.native.jit import native, rarely
from tflo.native.memory import bit_length, floats, ints, prefetch, store, unlikely
from tflo.native.ring import Ring
from tflo.native.structs import WORD, Struct

_GROUP = 4
"""How many samples a duration window tests for expiry at a time."""
_FEW = 32
"""A duration window of up to this many samples flips exactly at its end."""


class Samples(Struct):
    """The window is the entries from `ring.head` to `tail`. Later ones wait to enter it."""

    ring: Ring
    flip: int
    tail: int
    front: Piece  # The stack of the front's partial results. A front of one may have none.
    spare: Piece  # What peeks have worked out since the last flip: a `previews.Memo`.
    pivot: float  # The front's newest sample, which is therefore always in the window.
    since: int = NO_TIME  # The time of the first sample. It is kept only for `warmup`.


INDEXES = vars(Samples)["ring"].offset, tuple(vars(Samples)[n].offset for n in ("flip", "tail"))
"""Where a window's state has its ring, and its other indexes into that."""
Strides = tuple[int, int]
"""The bytes for each sample in the ring, and in the front's stack."""


class Bounds(NamedTuple):
    """Where a step takes a window: to the entries from `head` to `tail`."""

    head: int
    tail: int
    several: bool  # Whether several samples may enter. As a constant, it removes a loop.
    rounds: bool  # Whether a flip is rounded down, as `_flip_for` explains.


class Change(NamedTuple):
    """What one step did to a window. The samples that left can still be read."""

    old_head: int
    old_tail: int
    flipped: bool
    several: bool  # As in `Bounds`.
    dropped: int  # How many of the window's oldest samples the ring no longer holds.
    memo: int  # In a peek, the address of a `previews.Memo` to go on from. Otherwise null.


@native
def sample(window: Samples, index: int, stride: int) -> float:
    """Read the sample at an index of the ring."""
    x: float = floats(ring.place(window.ring, index, stride))[0]
    return x


@native
def time_of(entries: Ring, index: int, stride: int) -> int:
    """Read the time of the sample at an index of the ring."""
    ts: int = ints(ring.place(entries, index, stride))[1]
    return ts


@native
def pair(window: Samples, stride: int, partner: float) -> None:
    """Give the newest entry its partner, which is a number or a time."""
    store(ring.place(window.ring, window.ring.end - 1, stride) + stride - WORD, partner)


@native
def age(ts: int, then: int) -> np.uint64:
    """The time between two times, which may not fit in an int64."""
    return np.uint64(ts) - np.uint64(then)


@native
def _stack_size(count: int, strides: Strides) -> int:
    """Most keys of a large graph have few samples. One needs no stack."""
    return count * strides[1] if count > 1 else 0


@native
def _rounded(index: int, head: int) -> int:
    """Round an index down to a multiple of about the square root of its distance from `head`."""
    bits = bit_length(index - head) >> 1 if index - head > _FEW else 0
    return index >> bits << bits


@native
def _flip_for(window: Samples, bounds: Bounds) -> int:
    """Where a window splits its samples when it flips. The front is empty only if the window is.

    A peek at a later time can flip a duration window long before a real step does. Since the place
    is rounded, such peeks still share one stack while more samples arrive between them.
    """
    flip = _rounded(window.tail, window.ring.head) if bounds.rounds else window.tail
    if bounds.several and flip <= bounds.head:
        flip = _rounded(bounds.tail, window.ring.head)
    return min(max(flip, bounds.head + 1), bounds.tail)


@native
def advance(window: Samples, stride: int, bounds: Bounds) -> Change:
    """Move a window's indexes, and flip if the front has run out. It touches no other memory."""
    head, tail = bounds.head, bounds.tail
    change = Change(window.ring.head, window.tail, head >= window.flip, bounds.several, 0, 0)
    if unlikely(change.flipped):
        window.flip = _flip_for(window, bounds)
        window.pivot = sample(window, window.flip - 1, stride) if tail > head else 0.0
    window.ring.head, window.tail = head, tail
    return change


@native
def move(window: Samples, arena: Arena, strides: Strides, bounds: Bounds) -> Change:
    """Move a window to new bounds. If it flips, its memory is fitted to its samples."""
    if unlikely(bounds.head >= window.flip):
        count = bounds.tail - bounds.head
        needed = _stack_size(count, strides)
        ring.trim(window.ring, arena, strides[0])
        if needed > window.front.size or 16 * needed < window.front.size - 4096:
            release(arena, window.front.data, window.front.size)
            room = min(max(3 * count // 2, 8), window.ring.mask + 1)
            window.front.size = room * strides[1]
            window.front.data = allocate(arena, window.front.size) if strides[1] else 0
        if unlikely(window.spare.size != 0):
            release(arena, window.spare.data, window.spare.size)
            window.spare.data = window.spare.size = 0
    return advance(window, strides[0], bounds)


@native
def slide_count(
    window: Samples, arena: Arena, strides: Strides, x: float, take: bool, length: int, left: bool
) -> Bounds:
    """Add a sample to the ring, and find the bounds of the last `length` samples."""
    tail = window.ring.end
    if take:
        floats(ring.push(window.ring, arena, strides[0]))[0] = x + 0.0  # + 0.0 turns -0.0 into 0.0.
    if not left:
        tail = window.ring.end
    return Bounds(max(window.ring.head, tail - length), tail, False, False)


@native
def gallop(entries: Ring, stride: int, index: int, horizon: int) -> int:
    """The first entry from `index` on that is later than `horizon`, in O(log distance) steps."""
    step, growing = 1, True
    while step:
        probe = index + step - 1
        if probe < entries.end and time_of(entries, probe, stride) <= horizon:
            index += step
        else:
            growing = False
        step = step << 1 if growing else step >> 1
    return index


@native
def _first_after(entries: Ring, stride: int, index: int, horizon: int) -> int:
    """As `gallop`, and quicker over a short distance. A later time must follow the last entry."""
    # A few at once and with no branch, since how many are passed cannot be predicted.
    old, passed = True, 0
    for ahead in range(_GROUP):
        old &= time_of(entries, index + ahead, stride) <= horizon
        passed += old
    if unlikely(passed == _GROUP):
        return gallop(entries, stride, index + _GROUP, horizon)
    return index + passed


@native
def slide_time(
    window: Samples,
    arena: Arena,
    strides: Strides,
    x: float,
    take: bool,
    length: int,
    waits: bool,
    wait: int,
    ts: int,
) -> Bounds:
    """Add a sample to the ring, and find the bounds of the samples younger than `length`.

    If the window `waits`, a sample enters it only when it is `wait` old.
    """
    entries, stride = window.ring, strides[0]
    head, tail, end = entries.head, window.tail, entries.end
    if take or entries.size:  # A key that has had no sample needs no memory.
        entry = ring.push(entries, arena, stride)  # Taken or not, it stops the searches below.
        floats(entry)[0], ints(entry)[1] = x + 0.0, ts
        entries.end -= not take
        head = _first_after(entries, stride, head, earlier(ts, length))
        if not waits:
            tail = entries.end
        elif wait > 1:
            tail = _first_after(entries, stride, tail, earlier(ts, wait))
        elif time_of(entries, tail, stride) != ts:  # The entries that wait all have the same time.
            tail = end
    return Bounds(head, tail, waits, True)


@rarely
def revive(window: Samples, arena: Arena, strides: Strides, timed: bool, now: int) -> Change:
    """Check a restored window. The change rebuilds its aggregates from the ring."""
    entries, latest = window.ring, NO_TIME
    head, stride = entries.head, strides[0]
    require(head <= window.flip <= window.tail <= entries.end and window.since <= now)
    for index in range(head, entries.end):
        require(abs(sample(window, index, stride)) < math.inf)
        if timed:
            ts = time_of(entries, index, stride)
            require(latest <= ts <= now)
            latest = ts
    if window.tail > head:
        window.pivot = sample(window, max(window.flip - 1, head), stride)
    resize_piece(window.front, arena, _stack_size(window.flip - head, strides))
    return Change(head, head, True, True, 0, 0)


@native
def check_sliding(window: Samples, most: int, most_waiting: int) -> None:
    """Check that a restored window is one that sliding could have left."""
    count = window.tail - window.ring.head
    require(count <= most and window.ring.end - window.tail <= most_waiting)
    require(count == 0 or window.flip > window.ring.head)


@native
def check_waiting(window: Samples, stride: int, wait: int) -> None:
    """Check that no restored sample still waits which would have entered at the newest one."""
    entries = window.ring
    if window.tail < entries.end:
        newest = time_of(entries, entries.end - 1, stride)
        require(time_of(entries, window.tail, stride) > earlier(newest, wait))


@native
def warm(state: Samples, ts: int, take: bool, warmup: int) -> bool:
    """Note the time of the first sample, and return whether that sample is `warmup` old."""
    if take and state.since == NO_TIME:
        state.since = ts
    return bool(state.since != NO_TIME and age(ts, state.since) >= np.uint64(warmup))


@native
def has_missed(start: int, since: int) -> bool:
    """Whether a window from `start` on may lack samples, if those up to `since` are unknown."""
    return bool(unlikely(since != NO_TIME) and start <= since)


@native
def fetch_ends(window: Samples, strides: Strides) -> None:
    """Prefetch the entries that the next step will touch."""
    entries = window.ring
    prefetch(ring.place(entries, entries.head + _GROUP - 1, strides[0]))
    prefetch(ring.place(entries, entries.head, strides[0]))
    prefetch(ring.place(entries, entries.end, strides[0]))
    top = window.front.data + (window.flip - entries.head) * strides[1]
    # These are the two cache lines of partial results that the next steps will pop.
    prefetch(top - 40)
    prefetch(top - 104)
