"""A ring buffer of equal-sized entries in an arena. Its capacity is a power of two."""

from tflo.native.arena import Arena, allocate, release
from tflo.native.jit import native, rarely
from tflo.native.memory import copy, unlikely
from tflo.native.structs import Struct

_SMALLEST = 2
_NEVER_SHRINKS = 256


class Ring(Struct):
    """Holds the entries from `head` up to `end`. An entry's index never changes."""

    data: int  # `data` and `size`, in bytes, have the layout of a `Piece`
    size: int
    mask: int = -1  # the capacity less 1
    head: int
    end: int


@native
def place(ring: Ring, index: int, stride: int) -> int:
    """The address of an entry."""
    return ring.data + (index & ring.mask) * stride


@rarely
def _moved(arena: Arena, data: int, mask: int, head: int, end: int, stride: int, size: int) -> int:
    # It takes the ring's fields, not the ring, so that the loop can keep them in registers.
    target = allocate(arena, size * stride)
    while head < end:
        source, place = head & mask, head & size - 1
        count = min(end - head, mask + 1 - source, size - place)
        copy(target + place * stride, data + source * stride, count * stride)
        head += count
    release(arena, data, (mask + 1) * stride)
    return target


@native
def resize(ring: Ring, arena: Arena, stride: int, size: int) -> None:
    """Move the entries to new memory with a capacity of `size` entries."""
    ring.data = _moved(arena, ring.data, ring.mask, ring.head, ring.end, stride, size)
    ring.mask, ring.size = size - 1, size * stride


@native
def _grown(size: int) -> int:
    """The next capacity. Most keys of a large graph stay small, so small rings grow fastest."""
    return max(size * (4 if size < 32 else 2), _SMALLEST)


@native
def push(ring: Ring, arena: Arena, stride: int) -> int:
    """Add an entry at the end, and return its address."""
    if unlikely(ring.end - ring.head > ring.mask):
        resize(ring, arena, stride, _grown(ring.mask + 1))
    ring.end += 1
    return place(ring, ring.end - 1, stride)


@native
def clear(ring: Ring, arena: Arena) -> None:
    """Free the memory of an empty ring."""
    release(arena, ring.data, ring.size)
    ring.data, ring.size, ring.mask = 0, 0, -1


@native
def trim(ring: Ring, arena: Arena, stride: int) -> None:
    """Shrink a large ring that is nearly empty, as after a burst."""
    if unlikely(ring.mask >= _NEVER_SHRINKS and ring.end - ring.head < ring.mask // 16):
        resize(ring, arena, stride, (ring.mask + 1) // 4)
