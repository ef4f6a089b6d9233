"""Tracks which samples are in a sliding window. `aggregates` keeps results over them.

A window's samples lie in one ring. An entry is the sample, its time if the window is a duration,
and then its partner or any words that an aggregate keeps beside it.

The samples are split at `flip` into the front and the back of Two-Stacks Lite (Tangwongsan, Hirzel
and Schneider, "In-order sliding-window aggregation in worst-case constant time", 2021). When the
front has run out, all samples become the front. Their partial results lie in a stack, newest first.
"""

import math
from typing import NamedTuple

import numpy as np

from tflo.engine.restore_checks import require
from tflo.engine.state import NO_TIME, earlier
from tflo.native import ring
from tflo.native.arena import Arena, Piece, allocate, release, resize_piece
from tflo.native.jit import native, rarely
from tflo.native.memory import floats, ints, prefetch, store, unlikely
from tflo.native.ring import Ring
from tflo.native.structs import WORD, Struct

_GROUP = 4
"""How many samples a duration window tests for expiry at a time."""


class Samples(Struct):
    """The window is the entries from `ring.head` to `tail`. Later ones wait for closed="left"."""

    ring: Ring
    flip: int
    tail: int
    front: Piece  # The stack of the front's partial results. A front of one may have none.
    pivot: float  # The front's newest sample, which is therefore always in the window.
    since: int = NO_TIME  # The time of the first sample. It is kept only for `warmup`.


INDEXES = vars(Samples)["ring"].offset, tuple(vars(Samples)[n].offset for n in ("flip", "tail"))
"""Where a window's state has its ring, and its other indexes into that."""
Strides = tuple[int, int]
"""The bytes for each sample in the ring, and in the front's stack."""


class Change(NamedTuple):
    """What one step did to a window. The samples that left can still be read."""

    old_head: int
    old_tail: int
    flipped: bool
    several: bool  # Whether several samples may have entered. As a constant, it removes a loop.
    dropped: int  # How many of the window's oldest samples the ring no longer holds.


@native
def sample(window: Samples, index: int, stride: int) -> float:
    """Read the sample at an index of the ring."""
    x: float = floats(ring.place(window.ring, index, stride))[0]
    return x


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
def move(
    window: Samples, arena: Arena, strides: Strides, head: int, tail: int, several: bool
) -> Change:
    """Move the window to the entries from `head` to `tail`, and flip if the front has run out."""
    stride, needed = strides[0], _stack_size(tail - head, strides)
    change = Change(window.ring.head, window.tail, head >= window.flip, several, 0)
    if unlikely(change.flipped):
        ring.trim(window.ring, arena, stride)
        window.flip = tail
        window.pivot = sample(window, tail - 1, stride) if tail > head else 0.0
        if needed > window.front.size or 16 * needed < window.front.size - 4096:
            release(arena, window.front.data, window.front.size)
            room = min(max(3 * (tail - head) // 2, 8), window.ring.mask + 1)
            window.front.size = room * strides[1]
            window.front.data = allocate(arena, window.front.size) if strides[1] else 0
    window.ring.head, window.tail = head, tail
    return change


@native
def slide_count(
    window: Samples, arena: Arena, strides: Strides, x: float, take: bool, length: int, left: bool
) -> Change:
    """Step a window of the last `length` samples."""
    tail = window.ring.end
    if take:
        floats(ring.push(window.ring, arena, strides[0]))[0] = x + 0.0  # + 0.0 turns -0.0 into 0.0.
    if not left:
        tail = window.ring.end
    return move(window, arena, strides, max(window.ring.head, tail - length), tail, False)


@native
def slide_time(
    window: Samples,
    arena: Arena,
    strides: Strides,
    x: float,
    take: bool,
    length: int,
    left: bool,
    ts: int,
) -> Change:
    """Step a window of the samples that are younger than `length`."""
    entries, stride = window.ring, strides[0]
    tail = entries.end
    # Under closed="left", the entries that wait all have the same time.
    if left and tail > window.tail and ints(ring.place(entries, tail - 1, stride))[1] == ts:
        tail = window.tail
    entry = ring.push(entries, arena, stride)  # Taken or not, it stops the search below.
    floats(entry)[0], ints(entry)[1] = x + 0.0, ts
    entries.end -= not take
    if not left:
        tail = entries.end
    head, gone, horizon = entries.head, _GROUP, earlier(ts, length)
    while gone == _GROUP:
        # A few at once and with no branch, since how many leave cannot be predicted.
        old, gone = True, 0
        for index in range(_GROUP):
            old &= ints(ring.place(entries, head + index, stride))[1] <= horizon
            gone += old
        head += gone
    return move(window, arena, strides, head, tail, left)


@rarely
def revive(window: Samples, arena: Arena, strides: Strides, timed: bool, now: int) -> Change:
    """Check a restored window that holds all its samples. The change rebuilds its aggregates."""
    entries, latest = window.ring, NO_TIME
    head, stride = entries.head, strides[0]
    require(head <= window.flip <= window.tail <= entries.end and window.since <= now)
    for index in range(head, entries.end):
        require(abs(sample(window, index, stride)) < math.inf)
        if timed:
            ts = ints(ring.place(entries, index, stride))[1]
            require(latest <= ts <= now and (index <= window.tail or ts == latest))
            latest = ts
    if window.tail > head:
        window.pivot = sample(window, max(window.flip - 1, head), stride)
    resize_piece(window.front, arena, _stack_size(window.flip - head, strides))
    return Change(head, head, True, True, 0)


@native
def check_sliding(window: Samples, most: int, most_waiting: int) -> None:
    """Check that a restored window is one that sliding could have left."""
    count = window.tail - window.ring.head
    require(count <= most and window.ring.end - window.tail <= most_waiting)
    require(count == 0 or window.flip > window.ring.head)


@native
def warm(state: Samples, ts: int, take: bool, warmup: int) -> bool:
    """Note the time of the first sample, and return whether that sample is `warmup` old."""
    if take and state.since == NO_TIME:
        state.since = ts
    return bool(state.since != NO_TIME and age(ts, state.since) >= np.uint64(warmup))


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
