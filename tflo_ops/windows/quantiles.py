"""A window's quantile in O(log n) a sample, from two heaps that meet at it.

The low heap is side 0 and the high heap is side 1. Each sample's entry in the window's ring holds
its place in a heap, so that the sample can be removed when it leaves the window.
"""

from tflo.native import ring
from tflo.native.arena import Arena
from tflo.native.jit import native, rarely
from tflo.native.memory import address_of, floats, ints, unlikely, view
from tflo.native.ring import Ring
from tflo.native.structs import Struct
from tflo_ops.windows.aggregates import Aggregate
from tflo_ops.windows.samples import Change, Samples, Strides

_ITEM_SIZE = 16


class HeapEntry(Struct):
    """A sample in a heap. In the low heap it is negated, so that both have the least on top."""

    value: float
    index: int


class Heaps(Struct):
    """The samples up to the quantile, and those above it. Each is a ring whose head stays at 0."""

    low: Ring
    high: Ring
    head: int  # The heaps hold the window's entries from `head` to `tail`.
    tail: int


Column = tuple[int, int, int]
"""Where the samples' places are: the address of the first, the ring's mask and its stride."""
Run = tuple[int, int]
"""Some consecutive entries of the window's ring: the first index, and the one after the last."""


@native
def _heap(heaps: Heaps, side: int) -> Ring:
    heap: Ring = view(Ring, address_of(heaps))[side]
    return heap


@native
def _place(column: Column, index: int) -> int:
    first, mask, stride = column
    return first + (index & mask) * stride


@native
def _parent(at: int) -> int:
    return (at - 1) >> 1


@native
def _put(items: HeapEntry, side: int, at: int, value: float, index: int, column: Column) -> None:
    items[at].value, items[at].index = value, index
    ints(_place(column, index))[0] = 2 * at + side  # One word holds the position and the heap.


@native
def _fill(heaps: Heaps, side: int, at: int, value: float, index: int, column: Column) -> None:
    """Put a sample into the hole `at`, and move it up or down to where it belongs."""
    items, count = view(HeapEntry, _heap(heaps, side).data), _heap(heaps, side).end
    while at > 0 and value < items[_parent(at)].value:
        parent = _parent(at)
        _put(items, side, at, items[parent].value, items[parent].index, column)
        at = parent
    while 2 * at + 1 < count:
        child = 2 * at + 1
        child += items[min(child + 1, count - 1)].value < items[child].value
        if value <= items[child].value:
            break
        _put(items, side, at, items[child].value, items[child].index, column)
        at = child
    _put(items, side, at, value, index, column)


@native
def _enter(heaps: Heaps, side: int, at: int, x: float, index: int, column: Column) -> None:
    """Fill a hole with a new sample or, if the sample belongs in the other heap, with its top."""
    value, other = x * (2 * side - 1), _heap(heaps, 1 - side)
    top = view(HeapEntry, other.data)
    if other.end and -value > top.value:
        value, index, moved, entering = -top.value, top.index, -value, index
        _fill(heaps, 1 - side, 0, moved, entering, column)
    _fill(heaps, side, at, value, index, column)


@native
def _leave(heaps: Heaps, side: int, at: int, column: Column) -> None:
    heap = _heap(heaps, side)
    heap.end -= 1
    if at < heap.end:
        last = view(HeapEntry, heap.data)[heap.end]
        _fill(heaps, side, at, last.value, last.index, column)


@native
def _low_count(q: float, count: int) -> int:
    """How many samples belong in the low heap."""
    return int(q * (count - 1)) + 1 if count else 0


@native
def _exchange(
    heaps: Heaps, arena: Arena, column: Column, offset: int, old: Run, new: Run, q: float
) -> None:
    """Remove the `old` samples and add the `new`, and make the heaps meet at the quantile."""
    (leaving, old_end), (entering, new_end) = old, new
    count = heaps.low.end + heaps.high.end - (old_end - leaving) + (new_end - entering)
    wanted = _low_count(q, count)
    while leaving < old_end or entering < new_end or heaps.low.end != wanted:
        side = int(heaps.low.end >= wanted)  # The heap that has too few samples.
        if leaving < old_end:
            place = ints(_place(column, leaving))[0]
            side, at, leaving = place & 1, place >> 1, leaving + 1  # As `_put` packed them.
            if entering == new_end:
                _leave(heaps, side, at, column)
                continue
        else:
            at = _heap(heaps, side).end
            ring.push(_heap(heaps, side), arena, _ITEM_SIZE)
        if entering < new_end:
            index, entering = entering, entering + 1
        else:
            index = view(HeapEntry, _heap(heaps, 1 - side).data).index
            _leave(heaps, 1 - side, 0, column)
        _enter(heaps, side, at, floats(_place(column, index) - offset)[0], index, column)


@rarely
def _rewind(heaps: Heaps, arena: Arena, column: Column, offset: int, to: Run, q: float) -> None:
    """Move back each end of the heaps that a peek has taken further than the window now is."""
    head, tail = min(to[0], heaps.head), min(to[1], heaps.tail)
    _exchange(heaps, arena, column, offset, (tail, heaps.tail), (head, heaps.head), q)
    heaps.head, heaps.tail = head, tail


@native
def _follow(
    heaps: Heaps,
    window: Samples,
    change: Change,
    arena: Arena,
    strides: Strides,
    offset: int,
    q: float,
) -> tuple[float]:
    head, tail = window.ring.head, window.tail
    column = window.ring.data + offset, window.ring.mask, strides[0]
    if head >= heaps.tail or unlikely(tail <= heaps.head):
        heaps.low.end = heaps.high.end = 0
        heaps.head = heaps.tail = head
    elif unlikely(head < heaps.head or tail < heaps.tail):
        _rewind(heaps, arena, column, offset, (head, tail), q)
    _exchange(heaps, arena, column, offset, (heaps.head, head), (heaps.tail, tail), q)
    heaps.head, heaps.tail = head, tail
    if tail == head:
        return (0.0,)
    below, share = (
        -view(HeapEntry, heaps.low.data).value,
        q * (tail - head - 1) - (heaps.low.end - 1),
    )
    above = view(HeapEntry, heaps.high.data).value if heaps.high.end else below
    # In halves, since the distance between two finite numbers can overflow.
    step = share * (0.5 * above - 0.5 * below)
    return (below + step + step,)


QUANTILE = Aggregate("quantile", Heaps, 1, _follow, 1, stacked=False)
