"""A binary heap of int triples, the least on top, in a ring whose head stays at 0.

If `places` is not null, it is an int32 array that tells where each `third` is in the heap.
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
    first: int
    second: int
    third: int


@native
def triple(item: Item) -> Triple:
    """An item's content."""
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
def _put(items: Item, at: int, value: Triple, places: int) -> None:
    items[at].first, items[at].second, items[at].third = value
    if places:
        int32s(places)[value[2]] = at


@rarely
def replace(heap: Ring, at: int, value: Triple, places: int) -> None:
    """Put a triple in place of the one at an index."""
    items, count, start = view(Item, heap.data), heap.end, at
    if at == 0 or not precedes(value, triple(items[at - 1 >> 1])):
        # To the bottom and then up, since most end low and the way down then has no branch.
        while 2 * at + 1 < count:
            child = 2 * at + 1
            child += precedes(triple(items[min(child + 1, count - 1)]), triple(items[child]))
            _put(items, at, triple(items[child]), places)
            at = child
    else:
        start = 0
    while at > start and precedes(value, triple(items[at - 1 >> 1])):
        _put(items, at, triple(items[at - 1 >> 1]), places)
        at = at - 1 >> 1
    _put(items, at, value, places)


@native
def push(heap: Ring, arena: Arena, value: Triple, places: int) -> None:
    """Add a triple."""
    ring.push(heap, arena, ITEM_SIZE)
    replace(heap, heap.end - 1, value, places)


@native
def remove(heap: Ring, at: int, places: int) -> None:
    """Take out the triple at an index."""
    items = view(Item, heap.data)
    if places:
        int32s(places)[items[at].third] = NOWHERE
    heap.end -= 1
    if at < heap.end:
        replace(heap, at, triple(items[heap.end]), places)
