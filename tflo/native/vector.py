"""Memory from the C allocator, and arrays that grow in it."""

import sys

from tflo.native.host import IS_WASM
from tflo.native.jit import native, rarely
from tflo.native.memory import copy, external, unlikely
from tflo.native.structs import Struct

_realloc = external("PyMem_RawRealloc", "p:pl")
free = external("PyMem_RawFree", "v:p")

LINE = 64
"""The bytes in a cache line."""
PAGE = 1 << 12
HUGE_PAGE = 1 << 21
_SMALL, _AHEAD, _MOST_AHEAD = 1 << 18, 15, 1 << 28
_LINUX = sys.platform == "linux" and not IS_WASM
_MADV_HUGEPAGE, _MADV_POPULATE_WRITE = 14, 23
_madvise = external("madvise", "i:pli") if _LINUX else native(lambda address, size, advice: 0)


class Vector(Struct):
    """An array that grows. `data` is aligned to a cache line, and moves when it does."""

    data: int
    count: int
    capacity: int  # in bytes
    allocation: int


@rarely
def obtain(previous: int, size: int) -> tuple[int, int]:
    """An allocation, and the aligned address of `size` bytes in it, past its first word."""
    huge = _LINUX and size >= HUGE_PAGE
    alignment = HUGE_PAGE if huge else LINE
    allocation: int = _realloc(previous, size + 2 * alignment)
    if allocation == 0:
        raise MemoryError("tflo is out of memory")
    if huge:
        # State is read at random, so small pages would miss the TLB on every record.
        _madvise(allocation & -PAGE, size + 2 * alignment + (allocation & PAGE - 1), _MADV_HUGEPAGE)
    return allocation, allocation + alignment & -alignment


@native
def populate(address: int, size: int) -> None:
    """Take the page faults of a large new range now, without writing to it."""
    if _LINUX and size >= HUGE_PAGE:
        _madvise(address & -PAGE, size, _MADV_POPULATE_WRITE)


@rarely
def _grow(vector: Vector, size: int) -> None:
    size = max(size, 2 * vector.capacity, 4 * LINE)
    offset = vector.data - vector.allocation
    vector.allocation, vector.data = obtain(vector.allocation, size)
    if vector.data != vector.allocation + offset:
        copy(vector.data, vector.allocation + offset, vector.capacity)
    vector.capacity = size


@native
def reserve(vector: Vector, size: int) -> None:
    """Make room for `size` bytes in all."""
    if unlikely(size > vector.capacity):
        _grow(vector, size)


@native
def reserve_ahead(vector: Vector, size: int) -> None:
    """As `reserve`, for output. It copies less, and pages that stay unused cost nothing."""
    if unlikely(size > vector.capacity):
        _grow(vector, size + min(_AHEAD * size, _MOST_AHEAD) * (size > _SMALL))


@native
def append(vector: Vector, size: int) -> int:
    """Add an element of `size` bytes, and give its address."""
    reserve(vector, (vector.count + 1) * size)
    vector.count += 1
    return vector.data + (vector.count - 1) * size
