"""The allocator of the keys' many small pieces of memory, such as the rings of windows.

With `TFLO_CHECK_MEMORY=1` in the environment, a new arena puts a guard word on both sides of each
piece and fills free pieces with a pattern. It raises when it finds either of them changed.
"""

import os
import weakref
from ctypes import addressof

from tflo.native.jit import entry, native, rarely
from tflo.native.memory import bit_length, copy, ints, publish, swap_if, unlikely, view
from tflo.native.structs import WORD, S, Struct, new, offsets_of
from tflo.native.vector import HUGE_PAGE, PAGE, Vector, append, free, obtain, reserve

_LARGEST_CHUNK = 1 << 24
SIZE_CLASSES = 256
_TAKEN_AT_ONCE = 2048
"""The bytes that a thread takes from the pool. With more, others would have to grow."""
_GUARD, _POISON = 0x5AFE_5AFE_5AFE_5AFE, 0x7FF4_DEAD_DEAD_DEAD


class Arena(Struct):
    """Pieces cut from chunks, and reused through one free list for each size class."""

    free_lists: int
    position: int
    end: int
    chunks: int  # the newest chunk, whose first word leads to the one before
    size: int
    pool: int  # free lists that the arenas of several threads share, and then their lock; or null
    undo: int  # the address of an `UndoLog` while changes may have to be undone, or null
    checks: bool
    in_use: int  # if it checks, the bytes that it has given out less those that it has got back


class Piece(Struct):
    """Memory from an arena that a key holds."""

    data: int
    size: int


class UndoLog(Struct):
    """What has been done to an arena's memory since a savepoint."""

    overwritten: Vector  # as words: for each change the old bytes, their address and their size
    allocated: Vector  # of `Piece`
    released: Vector  # of `Piece`. These are not reused until the changes are final.


@native
def size_class(size: int) -> tuple[int, int]:
    """The index and size of the smallest class that fits. There are four to a doubling."""
    last = max(size, 16) - 1
    shift = max(bit_length(last) - 3, 4)
    return 4 * shift + (last >> shift) - 16, (last | (1 << shift) - 1) + 1


@rarely
def _add_chunk(arena: Arena, size: int) -> None:
    lists = 0 if arena.free_lists else SIZE_CLASSES * WORD
    size = max(size + lists, min(max(3 * arena.size, 2 * PAGE), _LARGEST_CHUNK))
    chunk, start = obtain(0, size)
    ints(chunk)[0] = arena.chunks
    arena.chunks = chunk
    arena.size += size
    arena.position = start + lists
    arena.end = start + size
    if lists:
        arena.free_lists = start
        _fill(start, lists, 0)


@native
def _fill(address: int, size: int, word: int) -> None:
    for index in range(size // WORD):
        ints(address)[index] = word


@native
def _move_free(source: int, target: int, index: int, most: int) -> None:
    """Move up to `most` free pieces of a size class from one set of lists to another."""
    while ints(source)[index] and most:
        piece = ints(source)[index]
        ints(source)[index], most = ints(piece)[0], most - 1
        ints(piece)[0], ints(target)[index] = ints(target)[index], piece


@native
def _take(arena: Arena, size: int) -> int:
    """A free piece if there is one, and else a new one."""
    index, size = size_class(size)
    if unlikely(arena.free_lists == 0):
        _add_chunk(arena, size)
    if arena.pool and not ints(arena.free_lists)[index] and ints(arena.pool)[index]:
        lock = arena.pool + SIZE_CLASSES * WORD
        while swap_if(lock, 0, 1):
            pass
        _move_free(arena.pool, arena.free_lists, index, max(_TAKEN_AT_ONCE // size, 1))
        publish(lock, 0)
    piece: int = ints(arena.free_lists)[index]
    if piece:
        ints(arena.free_lists)[index] = ints(piece)[0]
        return piece
    if arena.position + size > arena.end:
        _add_chunk(arena, size)
    arena.position += size
    if unlikely(arena.checks):
        _fill(arena.position - size, size, _POISON)
    return arena.position - size


@native
def _guarded_size(size: int) -> int:
    return (size + 3 * WORD - 1) & -WORD


@native
def _record(pieces: Vector, data: int, size: int) -> None:
    piece = view(Piece, append(pieces, 2 * WORD))
    piece.data, piece.size = data, size


@rarely
def allocate(arena: Arena, size: int) -> int:
    """The address of `size` bytes that are not initialised."""
    piece = _take(arena, _guarded_size(size) if unlikely(arena.checks) else size)
    if unlikely(arena.checks):
        last = _guarded_size(size) // WORD - 1
        for index in range(1, last + 1):
            if ints(piece)[index] != _POISON:
                raise AssertionError("A piece of memory was written to after its release.")
        ints(piece)[0], ints(piece)[last] = _GUARD ^ size, _GUARD
        piece, arena.in_use = piece + WORD, arena.in_use + size
    if unlikely(arena.undo != 0):
        _record(view(UndoLog, arena.undo).allocated, piece, size)
    return piece


@rarely
def release(arena: Arena, piece: int, size: int) -> None:
    """Give back a piece, which may have come from another arena that lives as long."""
    if not size:
        return
    if unlikely(arena.undo != 0):
        _record(view(UndoLog, arena.undo).released, piece, size)
        return
    if unlikely(arena.checks):
        piece, arena.in_use, guarded = piece - WORD, arena.in_use - size, _guarded_size(size)
        if ints(piece)[0] != _GUARD ^ size or ints(piece + guarded)[-1] != _GUARD:
            raise AssertionError(
                "A piece of memory was overrun, released twice, or of another size."
            )
        _fill(piece, guarded, _POISON)
        size = guarded
    if unlikely(arena.free_lists == 0):
        _add_chunk(arena, 0)
    index, _ = size_class(size)
    ints(piece)[0] = ints(arena.free_lists)[index]
    ints(arena.free_lists)[index] = piece


@rarely
def _log_bytes(overwritten: Vector, address: int, size: int) -> None:
    reserve(overwritten, WORD * (overwritten.count + 2) + size)
    place = overwritten.data + WORD * overwritten.count
    copy(place, address, size)
    ints(place + size)[0], ints(place + size)[1] = address, size
    overwritten.count += size // WORD + 2


@native
def will_change(arena: Arena, address: int, size: int) -> None:
    """Call this before some words of a piece are overwritten, so that a rollback can undo that."""
    if unlikely(arena.undo != 0):
        _log_bytes(view(UndoLog, arena.undo).overwritten, address, size)


@entry
def pool_free_pieces(arena: Arena, owner: Arena) -> None:
    """Put an arena's free pieces in the pool of `owner`, from which both then take when they lack.

    No thread may be using either. Without a pool, one arena could grow while another only frees.
    """
    if not owner.pool:
        owner.pool = _take(owner, (SIZE_CLASSES + 1) * WORD)
        _fill(owner.pool, (SIZE_CLASSES + 1) * WORD, 0)
    arena.pool = owner.pool
    for index in range(SIZE_CLASSES if arena.free_lists else 0):
        _move_free(arena.free_lists, arena.pool, index, -1)


@rarely
def resize_piece(piece: Piece, arena: Arena, size: int) -> None:
    """Exchange a piece for one of another size, which may be 0. Its content is lost."""
    release(arena, piece.data, piece.size)
    piece.data, piece.size = allocate(arena, size) if size else 0, size


@rarely
def own_piece(piece: Piece, arena: Arena, keeps: bool) -> None:
    """Replace a piece that another holder shares by a copy or, unless it `keeps` that, free it."""
    if not keeps:
        resize_piece(piece, arena, 0)
    elif piece.size:
        shared, piece.data = piece.data, allocate(arena, piece.size)
        copy(piece.data, shared, piece.size)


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


@rarely
def empty(vector: Vector) -> None:
    """Remove a vector's elements, and free its memory if that is much."""
    vector.count = 0
    if vector.capacity > HUGE_PAGE // 8:
        free(vector.allocation)
        vector.data = vector.capacity = vector.allocation = 0


def owned(kind: type[S], owner: object) -> S:
    """A new struct whose arenas and vectors are freed along with `owner`."""
    _dispose.compiled()  # A finaliser can run anywhere, even inside the compiler.
    struct = new(kind)
    if os.environ.get("TFLO_CHECK_MEMORY") == "1":
        for offset in offsets_of(Arena, kind):
            Arena.from_buffer(struct, offset).checks = True
    weakref.finalize(owner, dispose, struct).atexit = False
    return struct
