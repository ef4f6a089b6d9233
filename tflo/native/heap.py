"""A binary min-heap of int triples, stored in a ring whose head stays at 0.

If `places` is not null, it is an int32 array that maps each triple's `third` to its heap index.
"""

from tflo.native import ring
from tflo.native.arena import Arena
from tflo.native.jit import native, rarely
from tflo.native.memory import int32s, view
from tflo.native.ring import Ring
from tflo.native.structs import Struct

Triple = tuple[int, int, int]
ITEM_SIZE = 24
NOWHERE = -1


class Item(Struct):
    """A triple in memory."""

    first: int
    second: int
    third: int


@native
def triple(item: Item) -> Triple:
    """An item's three ints as a tuple."""
    return item.first, item.second, item.third


@native
def top(heap: Ring) -> Triple:
    """The least triple of a heap that is not empty."""
    return triple(view(Item, heap.data))


@native
def precedes(a: Triple, b: Triple) -> bool:
    """`a < b`, with no branch."""
    later = (a[1] < b[1]) | (a[1] == b[1]) & (a[2] < b[2])
    return (a[0] < b[0]) | (a[0] == b[0]) & later


@native
def _parent(at: int) -> int:
    return (at - 1) >> 1


@native
def _put(items: Item, at: int, value: Triple, places: int) -> None:
    items[at].first, items[at].second, items[at].third = value
    if places:
        int32s(places)[value[2]] = at


@rarely
def replace(heap: Ring, at: int, value: Triple, places: int) -> None:
    """Replace the triple at an index, and restore the heap's order."""
    items, count, start = view(Item, heap.data), heap.end, at
    if at == 0 or not precedes(value, triple(items[_parent(at)])):
        # Sift to a leaf and then back up. Most triples end low, and this descent has no branch.
        while 2 * at + 1 < count:
            child = 2 * at + 1
            child += precedes(triple(items[min(child + 1, count - 1)]), triple(items[child]))
            _put(items, at, triple(items[child]), places)
            at = child
    else:
        start = 0
    while at > start and precedes(value, triple(items[_parent(at)])):
        _put(items, at, triple(items[_parent(at)]), places)
        at = _parent(at)
    _put(items, at, value, places)


@native
def push(heap: Ring, arena: Arena, value: Triple, places: int) -> None:
    """Add a triple."""
    ring.push(heap, arena, ITEM_SIZE)
    replace(heap, heap.end - 1, value, places)


@native
def remove(heap: Ring, at: int, places: int) -> None:
    """Remove the triple at an index."""
    items = view(Item, heap.data)
    if places:
        int32s(places)[items[at].third] = NOWHERE
    heap.end -= 1
    if at < heap.end:
        replace(heap, at, triple(items[heap.end]), places)
