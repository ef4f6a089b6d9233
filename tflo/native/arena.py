"""Allocation for compiled code: arenas for the keys' many small pieces, vectors for tables."""

import sys
import weakref
from ctypes import addressof

from tflo.native.jit import entry, native, rarely
from tflo.native.memory import bit_length, copy, external, ints, unlikely, view
from tflo.native.structs import WORD, S, Struct, new, offsets_of

realloc = external("realloc", "p:pl")
free = external("free", "v:p")
_madvise = external("madvise", "i:pli")

LINE = 64
_LINUX = sys.platform == "linux"
_MADV_HUGEPAGE, _MADV_POPULATE_WRITE = 14, 23
_PAGE = 1 << 12
_HUGE_PAGE = 1 << 21
_LARGEST_CHUNK = 1 << 24
_SIZE_CLASSES = 256


class Arena(Struct):
    """Pieces cut from chunks, and reused through one free list for each size class."""

    free_lists: int
    position: int
    end: int
    chunks: int  # the newest chunk, whose first word leads to the one before
    size: int


class Piece(Struct):
    """Memory from an arena that a key holds."""

    data: int
    size: int


class Vector(Struct):
    """An array that grows. `data` is aligned to a cache line, and moves when it does."""

    data: int
    count: int
    capacity: int  # in bytes
    allocation: int


@rarely
def _obtain(previous: int, size: int) -> tuple[int, int]:
    """An allocation, and the aligned address of `size` bytes in it, past its first word."""
    huge = _LINUX and size >= _HUGE_PAGE
    alignment = _HUGE_PAGE if huge else LINE
    allocation: int = realloc(previous, size + 2 * alignment)
    if allocation == 0:
        raise MemoryError("tflo is out of memory")
    if huge:
        # State is read at random, so small pages would miss the TLB on every record.
        _madvise(
            allocation & -_PAGE, size + 2 * alignment + (allocation & _PAGE - 1), _MADV_HUGEPAGE
        )
    return allocation, allocation + alignment & -alignment


@native
def populate(address: int, size: int) -> None:
    """Take the page faults of a large new range now, without writing to it."""
    if _LINUX and size >= _HUGE_PAGE:
        _madvise(address & -_PAGE, size, _MADV_POPULATE_WRITE)


@native
def _size_class(size: int) -> tuple[int, int]:
    """The index and size of the smallest class that fits. There are four to a doubling."""
    last = max(size, 16) - 1
    shift = max(bit_length(last) - 3, 4)
    return 4 * shift + (last >> shift) - 16, (last | (1 << shift) - 1) + 1


@rarely
def _add_chunk(arena: Arena, size: int) -> None:
    lists = 0 if arena.free_lists else _SIZE_CLASSES * WORD
    size = max(size + lists, min(max(3 * arena.size, 2 * _PAGE), _LARGEST_CHUNK))
    chunk, start = _obtain(0, size)
    ints(chunk)[0] = arena.chunks
    arena.chunks = chunk
    arena.size += size
    arena.position = start + lists
    arena.end = start + size
    if lists:
        arena.free_lists = arena.position - lists
        for index in range(_SIZE_CLASSES):
            ints(arena.free_lists)[index] = 0


@rarely
def allocate(arena: Arena, size: int) -> int:
    """The address of `size` bytes that are not initialised."""
    index, size = _size_class(size)
    piece: int = ints(arena.free_lists)[index] if arena.free_lists else 0
    if piece:
        ints(arena.free_lists)[index] = ints(piece)[0]
        return piece
    if arena.position + size > arena.end:
        _add_chunk(arena, size)
    arena.position += size
    return arena.position - size


@rarely
def release(arena: Arena, piece: int, size: int) -> None:
    """Give back a piece, which may have come from another arena that lives as long."""
    if size:
        if not arena.free_lists:
            _add_chunk(arena, 0)
        index, _ = _size_class(size)
        ints(piece)[0] = ints(arena.free_lists)[index]
        ints(arena.free_lists)[index] = piece


@entry
def share_free(arenas: int, count: int, most: int) -> None:
    """Deal out evenly the first `most` free pieces of each size class of each of some arenas.

    `arenas` is the address of their `count` addresses.
    """
    for number in range(count):
        if not view(Arena, ints(arenas)[number]).free_lists:
            _add_chunk(view(Arena, ints(arenas)[number]), 0)
    for index in range(_SIZE_CLASSES):
        pool = 0
        for number in range(count):
            lists, taken = ints(view(Arena, ints(arenas)[number]).free_lists), 0
            while lists[index] and taken < most:
                piece = lists[index]
                lists[index], taken = ints(piece)[0], taken + 1
                ints(piece)[0], pool = pool, piece
        number = 0
        while pool:
            lists, piece = ints(view(Arena, ints(arenas)[number]).free_lists), pool
            pool, number = ints(piece)[0], (number + 1) % count
            ints(piece)[0], lists[index] = lists[index], piece


@rarely
def resize_piece(piece: Piece, arena: Arena, size: int) -> None:
    """Exchange a piece for one of another size, which may be 0. Its content is lost."""
    release(arena, piece.data, piece.size)
    piece.data, piece.size = allocate(arena, size) if size else 0, size


@rarely
def _grow(vector: Vector, size: int) -> None:
    size = max(size, 2 * vector.capacity, 4 * LINE)
    offset = vector.data - vector.allocation
    vector.allocation, vector.data = _obtain(vector.allocation, size)
    if vector.data != vector.allocation + offset:
        copy(vector.data, vector.allocation + offset, vector.capacity)
    vector.capacity = size


@native
def reserve(vector: Vector, size: int) -> None:
    """Make room for `size` bytes in all."""
    if unlikely(size > vector.capacity):
        _grow(vector, size)


@native
def append(vector: Vector, size: int) -> int:
    """Add an element of `size` bytes, and give its address."""
    reserve(vector, (vector.count + 1) * size)
    vector.count += 1
    return vector.data + (vector.count - 1) * size


@entry
def _dispose(address: int, is_arena: bool) -> None:
    if not is_arena:
        free(view(Vector, address).allocation)
        return
    chunk = view(Arena, address).chunks
    while chunk:
        chunk, done = ints(chunk)[0], chunk
        free(done)


def dispose(struct: Struct) -> None:
    """Free every arena and vector within a struct."""
    for part in (Arena, Vector):
        for offset in offsets_of(part, type(struct)):
            _dispose(addressof(struct) + offset, part is Arena)


def empty(vector: Vector) -> None:
    """Remove a vector's elements, and free its memory if that is much."""
    vector.count = 0
    if vector.capacity > _HUGE_PAGE // 8:
        _dispose(addressof(vector), False)
        vector.data = vector.capacity = vector.allocation = 0


def owned(kind: type[S], owner: object) -> S:
    """A new struct whose arenas and vectors are freed along with `owner`."""
    _dispose.compiled()  # A finaliser can run anywhere, even inside the compiler.
    struct = new(kind)
    weakref.finalize(owner, dispose, struct).atexit = False
    return struct
