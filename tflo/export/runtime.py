"""What compiled code takes from the C library or the processor, and WebAssembly lacks."""

import math

import numpy as np

from tflo.native.arena import SIZE_CLASSES, size_class
from tflo.native.host import hosted
from tflo.native.jit import native
from tflo.native.memory import bits_of, copy, float_of, int32s, ints, octets
from tflo.native.structs import WORD

PAGE = 1 << 16
_NEXT, _END, _FREE_LISTS = 8 * WORD, 9 * WORD, 10 * WORD
"""The allocator's state is at the start of the memory, after some words that null points to."""
RESERVED = _FREE_LISTS + SIZE_CLASSES * WORD

_SPLITTER = 2.0**27 + 1
_LOW = (1 << 32) - 1
_PRIMES = [n for n in range(2, 312) if all(n % divisor for divisor in range(2, n))]
_SHA_START = np.array([int(n**0.5 % 1 * 2**32) for n in _PRIMES[:8]], np.uint32)
_SHA_ROUNDS = np.array([int(n ** (1 / 3) % 1 * 2**32) for n in _PRIMES], np.uint32)
SHA_WORK = 4 * (8 + 8 + 64)


@hosted
@native
def _grow(pages: int) -> int:
    """Add pages to the memory, and give the size that it had, or 0 if it cannot grow."""
    return 0


@native
def _release(address: int) -> None:
    if address:
        head = _FREE_LISTS + WORD * size_class(ints(address)[-1])[0]
        ints(address)[0], ints(head)[0] = ints(head)[0], address


def free(address: int) -> None:
    """As in C."""
    _release(address)


def reallocate(previous: int, size: int) -> int:
    """As `realloc` in C. The word before an allocation has its size."""
    index, size = size_class(size)
    head = _FREE_LISTS + WORD * index
    address: int = ints(head)[0]
    if address:
        ints(head)[0] = ints(address)[0]
    else:
        if ints(_NEXT)[0] + WORD + size > ints(_END)[0]:
            pages = size // PAGE + 2
            start = _grow(pages)
            if not start:
                return 0
            ints(_NEXT)[0], ints(_END)[0] = ints(_NEXT)[0] or start, start + pages * PAGE
        address = ints(_NEXT)[0] + WORD
        ints(address)[-1], ints(_NEXT)[0] = size, address + size
    if previous:
        copy(address, previous, min(ints(previous)[-1], size))
    _release(previous)
    return address


def compare(first: int, second: int, size: int) -> int:
    """0 if two ranges of bytes are equal, which is all that tflo asks of `memcmp`."""
    for index in range(size):
        if octets(first)[index] != octets(second)[index]:
            return 1
    return 0


@native
def _halves(x: float) -> tuple[float, float]:
    high = _SPLITTER * x - (_SPLITTER * x - x)
    return high, x - high


@native
def _exact_sum(a: float, b: float) -> tuple[float, float]:
    total = a + b
    return total, (a - (total - (total - a))) + (b - (total - a))


def fused_multiply_add(a: float, b: float, c: float) -> float:
    """a * b + c, rounded once, unless a part is beyond about 1e300 or the product below 1e-290.

    It is the method of Boldo and Melquiond, "Emulation of FMA and correctly rounded sums" (2008).
    """
    product, (a_high, a_low), (b_high, b_low) = a * b, _halves(a), _halves(b)
    error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    total, rest = _exact_sum(c, product)
    rest, lost = _exact_sum(rest, error)
    if lost != 0 and not bits_of(rest) & 1:  # Rounding to odd keeps the last addition exact.
        rest = float_of(bits_of(rest) + (1 if (lost > 0) == (rest > 0) else -1))
    return total + rest if 0 < abs(rest) < math.inf and lost == lost else total


@native
def _rotated(word: int, a: int, b: int) -> int:
    """The exclusive or of two rotations of a 32-bit word."""
    doubled = word << 32 | word & _LOW
    return doubled >> a ^ doubled >> b


def sha256(data: int, size: int, work: int) -> None:
    """Write the digest of some bytes at `work`, which has room for `SHA_WORK` (FIPS 180-4)."""
    digest, state, words = int32s(work), int32s(work + 32), int32s(work + 64)
    for index in range(8):
        digest[index] = _SHA_START[index]
    end = size + 72 & -64
    for place in range(end):
        tail = size << 3 >> 8 * (end - 1 - place) if place >= end - 8 else 0x80 * (place == size)
        octets(work + 64)[place & 63 ^ 3] = octets(data)[place] if place < size else tail
        if place & 63 < 63:
            continue
        copy(work + 32, work, 32)
        for n in range(64):
            if n >= 16:
                x, y = words[n - 15] & _LOW, words[n - 2] & _LOW
                mixed = (_rotated(x, 7, 18) ^ x >> 3) + (_rotated(y, 17, 19) ^ y >> 10)
                words[n] = words[n - 16] + words[n - 7] + mixed
            a, e = state[-n & 7] + 0, state[4 - n & 7] + 0
            b, c, f, g = state[1 - n & 7], state[2 - n & 7], state[5 - n & 7], state[6 - n & 7]
            added = (_rotated(e, 6, 11) ^ _rotated(e, 25, 0) ^ e) + (e & f ^ ~e & g)
            added += state[7 - n & 7] + _SHA_ROUNDS[n] + words[n]
            state[3 - n & 7] += added
            added += (_rotated(a, 2, 13) ^ _rotated(a, 22, 0) ^ a) + (a & b ^ a & c ^ b & c)
            state[7 - n & 7] = added
        for index in range(8):
            digest[index] += state[index]
    copy(work + 32, work, 32)
    for place in range(32):
        octets(work)[place] = octets(work + 32)[place ^ 3]
