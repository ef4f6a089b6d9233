"""Dictionary encoding: a hash table that gives each key or label a dense int code, from 0.

A value is a kind, such as `STR`, and some bytes. Up to 15 bytes are stored in the two words of its
entry, whose top byte holds the kind and the size. A longer value is stored in the arena, and the
two words hold its address, kind and size.
"""

import secrets

import numpy as np

from tflo.native.arena import Arena, allocate, release
from tflo.native.jit import native, rarely
from tflo.native.memory import (
    address_of,
    copy,
    external,
    int32s,
    ints,
    load,
    mix,
    octets,
    prefetch,
    store,
    unlikely,
    view,
)
from tflo.native.structs import WORD, Struct
from tflo.native.vector import Vector, append, reserve

INT, STR, BYTES, BOOL, BIG_INT, TUPLE = range(1, 7)
NO_CODE = -1
"""The code of a null."""
UNKNOWN = -2
"""What `find` returns for a value that is not in the dictionary."""
PART_HEADER = 9
"""Each part of a tuple starts with a byte for its kind and a word for its size."""

_SHORT = 15
_ZERO, _MINUS, _COLON, _UPPER_A, _LOWER_A = b"0-:Aa"
_LOW = (1 << 32) - 1
_HASH_MASK = (1 << 31) - 1
_SIZE_MASK = (1 << 56) - 1
_GOLDEN = 0x9E3779B97F4A7C15 - (1 << 64)
_MOST = (1 << 30) - 1
_INT_BITS = 0x1555_5555_5555_5555  # the even bits of `spellings`
INT_TAG = (INT << 4 | WORD) << 56
"""The high word of an entry that holds a 64-bit int."""
_compare = external("memcmp", "i:ppl")


class Interned(Struct):
    """The two words of one value. Its index among the entries is its dictionary code."""

    low: int
    high: int  # 0 while the code is free, and negative for a long value


class Dictionary(Struct):
    """An open-addressing table. A bucket is 0, or has a hash in its top half and code + 1 below."""

    buckets: Vector
    entries: Vector
    fresh: Vector  # the codes given out since the owner last looked
    scratch: Vector  # where a tuple is put together
    arena: Arena
    free: int = NO_CODE  # a free code; its entry's `low` is the next free code
    count: int
    is_frozen: bool  # whether to look up without adding
    # Bit 2n is set once a value's n-th part has been an int, and bit 2n + 1 once it has been text
    # that starts like one. The second also stands for the usual text of a UUID or a date, and the
    # first for their other spellings.
    spellings: int
    shared_spellings: int  # the address of those of all scopes that have the same key, or null
    seed_low: int
    seed_high: int


def seed(table: Dictionary) -> None:
    """Make the hash unpredictable, so that no one can choose keys that collide."""
    table.seed_low, table.seed_high = secrets.randbits(63), secrets.randbits(63)


@native
def _short_words(kind: int, address: int, size: int) -> tuple[int, int]:
    # Overlapping reads, so that nothing past the end is touched.
    high = (kind << 4 | size) << 56
    if size >= 8:
        rest = (load(address + size - 8, 0) >> 8 & _SIZE_MASK) >> 8 * (_SHORT - size)
        return load(address, 0), high | rest
    if size >= 4:
        first, last = load(address, np.int32(0)), load(address + size - 4, np.int32(0))
        return first & _LOW | (last & _LOW) << 8 * (size - 4), high
    if size == 0:
        return 0, high
    text, middle = octets(address), size >> 1
    return text[0] + 0 | text[middle] + 0 << 8 * middle | text[size - 1] + 0 << 8 * (size - 1), high


@native
def _hash(table: Dictionary, low: int, high: int) -> int:
    hashed: int = mix(mix(low ^ table.seed_low, high ^ table.seed_high), _GOLDEN)
    return hashed >> 32 & _HASH_MASK


@native
def _long_hash(table: Dictionary, address: int, size: int) -> int:
    hashed = size
    for at in range(address, address + size - 16, 16):
        hashed = mix(load(at, 0) ^ table.seed_low, load(at + 8, 0) ^ table.seed_high ^ hashed)
    return _hash(table, load(address + size - 16, 0), load(address + size - 8, 0) ^ hashed)


@native
def _words(table: Dictionary, kind: int, address: int, size: int) -> tuple[int, int, int]:
    """A value's two words, and its hash."""
    if size > _SHORT:
        # Taking 8 from the kind sets the sign bit, which marks a long value.
        return address, (kind - 8) << 60 | size, _long_hash(table, address, size)
    low, high = _short_words(kind, address, size)
    return low, high, _hash(table, low, high)


@native
def expect(table: Dictionary, kind: int, address: int, size: int) -> None:
    """Prefetch the bucket of a value that will soon be looked up."""
    hashed = _words(table, kind, address, size)[2]
    prefetch(table.buckets.data + WORD * (hashed & table.buckets.count - 1))


@native
def _search(table: Dictionary, kind: int, address: int, size: int) -> tuple[int, int, int, int]:
    """A value's code or `UNKNOWN`, then its two words and its hash."""
    low, high, hashed = _words(table, kind, address, size)
    short = size <= _SHORT
    mask = table.buckets.count - 1
    index = hashed & mask
    while mask > 0 and ints(table.buckets.data)[index]:
        bucket = ints(table.buckets.data)[index]
        if bucket >> 32 == hashed:
            code: int = (bucket & _LOW) - 1
            known = view(Interned, table.entries.data)[code]
            if known.high == high and (
                known.low == low if short else _compare(known.low, address, size) == 0
            ):
                return code, low, high, hashed
        index = index + 1 & mask
    return UNKNOWN, low, high, hashed


@native
def find(table: Dictionary, kind: int, address: int, size: int) -> int:
    """The code of a value, or `UNKNOWN`. Several threads may call this at once."""
    return _search(table, kind, address, size)[0]


@native
def intern(table: Dictionary, kind: int, address: int, size: int) -> int:
    """The code of a value, which is added if it is new."""
    code, low, high, hashed = _search(table, kind, address, size)
    return _add(table, low, high, hashed) if unlikely(code == UNKNOWN) else code


@native
def _place(buckets: Vector, bucket: int) -> None:
    mask = buckets.count - 1
    index = bucket >> 32 & mask
    while ints(buckets.data)[index]:
        index = index + 1 & mask
    ints(buckets.data)[index] = bucket


@rarely
def _rehash(table: Dictionary) -> None:
    """Double the number of buckets. The old ones are parked past the end while they are moved."""
    buckets = table.buckets
    count = max(2 * buckets.count, 64)
    reserve(buckets, (count + table.count) * WORD)
    words, end = ints(buckets.data), count
    for index in range(buckets.count):
        if words[index]:
            words[end] = words[index]
            end += 1
    buckets.count = count
    for index in range(count):
        words[index] = 0
    for index in range(count, end):
        _place(buckets, words[index])


@rarely
def _add(table: Dictionary, low: int, high: int, hashed: int) -> int:
    if table.is_frozen:
        return NO_CODE
    if table.count == _MOST:
        raise MemoryError("a graph holds at most 2**30 keys or labels")
    # A small table is kept sparse, since a collision costs more there than the space.
    buckets_each = 16 if table.count < 1 << 11 else 4 if table.count < 1 << 17 else 2
    if table.count * buckets_each >= table.buckets.count:
        _rehash(table)
    if high < 0:
        text = allocate(table.arena, high & _SIZE_MASK)
        copy(text, low, high & _SIZE_MASK)
        low = text
    code = table.free
    if code == NO_CODE:
        code = table.entries.count
        entry = view(Interned, append(table.entries, 2 * WORD))
    else:
        entry = view(Interned, table.entries.data)[code]
        table.free = entry.low
    entry.low, entry.high = low, high
    _place(table.buckets, hashed << 32 | code + 1)
    table.count += 1
    int32s(append(table.fresh, 4))[0] = code
    _note_spellings(table, code)
    return code


@rarely
def _count_from(address: int, size: int, first: int, count: int) -> int:
    """How many bytes are among the `count` characters from `first` on."""
    found = 0
    for index in range(size):
        found += first <= octets(address)[index] < first + count
    return found


@native
def _spelling(kind: int, address: int, size: int) -> int:
    if kind != STR or not size:
        return 1 * (kind in (INT, BIG_INT) or (kind == BYTES and size == 16))
    text = octets(address)
    if size == 36 and text[8] == _MINUS:  # a UUID, in upper or lower case
        return 1 if _count_from(address, size, _UPPER_A, 6) else 2
    if size == 32:  # a UUID with no hyphens
        letters = _count_from(address, size, _LOWER_A, 6)
        if letters and letters + _count_from(address, size, _ZERO, 10) == size:
            return 1
    if size >= 19 and text[7] == _MINUS and text[13] == _COLON:  # a date with a time of day
        return 1
    first: int = text[0]
    return 2 * (_ZERO <= first <= _ZERO + 9 or first == _MINUS)


@native
def _note_spellings(table: Dictionary, code: int) -> None:
    kind, start, size = content(table, code)
    table.spellings |= _spelling(kind, start, size)
    at, shift = start, 0
    while kind == TUPLE and at < start + size:
        length = load(at + 1, 0)
        table.spellings |= _spelling(octets(at)[0] + 0, at + PART_HEADER, length) << shift
        at, shift = at + PART_HEADER + length, (shift + 2) % 62
    if table.shared_spellings:
        table.spellings |= ints(table.shared_spellings)[0]
        ints(table.shared_spellings)[0] = table.spellings


@native
def has_look_alikes(table: Dictionary) -> bool:
    """Whether the dictionary may have two spellings of one value, such as 7 and "7"."""
    return table.spellings & table.spellings >> 1 & _INT_BITS != 0


@native
def content(table: Dictionary, code: int) -> tuple[int, int, int]:
    """The kind, address and size of the value that has a code. The kind is 0 for a free code."""
    entry = view(Interned, table.entries.data)[code]
    if entry.high < 0:
        return entry.high >> 60 & 7, entry.low, entry.high & _SIZE_MASK
    return entry.high >> 60, address_of(entry), entry.high >> 56 & _SHORT


@rarely
def remove(table: Dictionary, code: int) -> None:
    """Remove the value that has a code, if there is one, so that the code can be used again."""
    entry = view(Interned, table.entries.data)[code]
    if entry.high == 0:
        return
    if entry.high < 0:
        hashed = _long_hash(table, entry.low, entry.high & _SIZE_MASK)
        release(table.arena, entry.low, entry.high & _SIZE_MASK)
    else:
        hashed = _hash(table, entry.low, entry.high)
    buckets, mask = ints(table.buckets.data), table.buckets.count - 1
    hole = hashed & mask
    while buckets[hole] & _LOW != code + 1:
        hole = hole + 1 & mask
    # Knuth's algorithm R: pull back each later bucket that the hole would hide.
    index = hole + 1 & mask
    while buckets[index]:
        if (index - (buckets[index] >> 32) & mask) >= (index - hole & mask):
            buckets[hole], hole = buckets[index], index
        index = index + 1 & mask
    buckets[hole] = 0
    entry.low, entry.high = table.free, 0
    table.free = code
    table.count -= 1


@native
def add_part(table: Dictionary, kind: int, address: int, size: int) -> None:
    """Add a part to the tuple that is being put together."""
    scratch = table.scratch
    reserve(scratch, scratch.count + PART_HEADER + size)
    at = scratch.data + scratch.count
    octets(at)[0] = kind
    store(at + 1, size)
    copy(at + PART_HEADER, address, size)
    scratch.count += PART_HEADER + size


@rarely
def intern_parts(table: Dictionary) -> int:
    """The code of the tuple that `add_part` has put together."""
    return intern(table, TUPLE, table.scratch.data, table.scratch.count)


@native
def has_part(table: Dictionary, code: int, index: int, probe: Dictionary) -> bool:
    """Whether a value is a tuple whose part at an index is the first value of `probe`."""
    (whole, at, _), (kind, address, size) = content(table, code), content(probe, 0)
    for _ in range(index if whole == TUPLE else 0):
        at += PART_HEADER + load(at + 1, 0)
    is_alike = whole == TUPLE and octets(at)[0] == kind and load(at + 1, 0) == size
    return bool(is_alike and _compare(at + PART_HEADER, address, size) == 0)
