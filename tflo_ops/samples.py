"""Which samples are in a sliding window. What is kept over them is in `aggregates`.

A window's samples lie in one ring. An entry is the sample, its time if the window is a duration,
and then the columns that the aggregates keep beside it.

The samples are split at `flip` into the front and the back of Two-Stacks Lite (Tangwongsan, Hirzel
and Schneider, "In-order sliding-window aggregation in worst-case constant time", 2021). When the
front has run out, all samples become the front.
"""

from typing import NamedTuple

import numpy as np

from tflo.engine.core import NO_TIME
from tflo.native import ring
from tflo.native.arena import Arena
from tflo.native.jit import native
from tflo.native.memory import floats, ints, prefetch, unlikely
from tflo.native.ring import Ring
from tflo.native.structs import Struct


class Samples(Struct):
    """The window is `ring.head` to `tail`. Later entries wait, under closed="left"."""

    ring: Ring
    flip: int
    tail: int
    pivot: float  # the front's newest sample, so always in the window
    since: int = NO_TIME  # the time of the first sample, kept only for `warmup`


class Change(NamedTuple):
    """What one step did to a window. The samples that left can still be read."""

    old_head: int
    old_tail: int
    flipped: bool
    several: bool  # whether more than one may have entered; a constant, so that a loop folds away


@native
def sample(window: Samples, index: int, stride: int) -> float:
    """The sample with an index."""
    x: float = floats(ring.place(window.ring, index, stride))[0]
    return x


@native
def age(ts: int, earlier: int) -> np.uint64:
    """The time between two times, which may not fit in an int64."""
    return np.uint64(ts) - np.uint64(earlier)


@native
def move(window: Samples, stride: int, head: int, tail: int, several: bool) -> Change:
    """Make `head` to `tail` the window."""
    change = Change(window.ring.head, window.tail, head >= window.flip, several)
    window.ring.head, window.tail = head, tail
    if unlikely(change.flipped):
        window.flip = tail
        window.pivot = sample(window, tail - 1, stride) if tail > head else 0.0
    return change


@native
def slide_count(
    window: Samples, arena: Arena, stride: int, x: float, take: bool, length: int, left: bool
) -> Change:
    """Step a window of the last `length` samples."""
    tail = window.ring.end
    if take:
        floats(ring.push(window.ring, arena, stride))[0] = x + 0.0  # no negative zero
    if not left:
        tail = window.ring.end
    return move(window, stride, max(window.ring.head, tail - length), tail, False)


@native
def slide_time(
    window: Samples,
    arena: Arena,
    stride: int,
    x: float,
    take: bool,
    length: int,
    left: bool,
    ts: int,
) -> Change:
    """Step a window of the samples that are younger than `length`."""
    entries = window.ring
    ring.trim(entries, arena, stride)
    tail = entries.end
    # Those that wait all have one time.
    if left and tail > window.tail and ints(ring.place(entries, tail - 1, stride))[1] == ts:
        tail = window.tail
    if take:
        entry = ring.push(entries, arena, stride)
        floats(entry)[0], ints(entry)[1] = x + 0.0, ts
    if not left:
        tail = entries.end
    head = entries.head
    while head < tail and age(ts, ints(ring.place(entries, head, stride))[1]) >= np.uint64(length):
        head += 1
    return move(window, stride, head, tail, left)


@native
def warm(state: Samples, ts: int, take: bool, warmup: int) -> bool:
    """Whether the first sample is `warmup` old."""
    if take and state.since == NO_TIME:
        state.since = ts
    return bool(state.since != NO_TIME and age(ts, state.since) >= np.uint64(warmup))


@native
def fetch_ends(window: Samples, stride: int) -> None:
    """Start to fetch the entries that the next step will touch."""
    head = ring.place(window.ring, window.ring.head, stride)
    prefetch(head)
    prefetch(head + 64)
    prefetch(ring.place(window.ring, window.ring.end, stride) + 8)
