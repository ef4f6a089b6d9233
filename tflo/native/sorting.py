"""A stable radix sort of triples by their first two ints."""

import numpy as np

from tflo.native.heap import ITEM_SIZE, Item, triple
from tflo.native.jit import native, rarely
from tflo.native.memory import bit_length, copy, ints, view
from tflo.native.structs import WORD
from tflo.native.vector import Vector, reserve

_FEW = 24
_MOST_BITS = 12


@native
def _insertion_sort(items: Item, start: int, stop: int) -> None:
    for index in range(start + 1, stop):
        first, second, third = triple(items[index])
        if first > items[index - 1].first:
            continue
        at = index
        while at > start and (first, second) < (items[at - 1].first, items[at - 1].second):
            items[at] = items[at - 1]
            at -= 1
        items[at].first, items[at].second, items[at].third = first, second, third


@native
def _is_sorted(items: Item, count: int) -> bool:
    for index in range(1, count):
        before, after = items[index - 1], items[index]
        if (after.first, after.second) < (before.first, before.second):
            return False
    return True


@native
def _spread(address: int, count: int) -> tuple[int, int, int]:
    """The first word in which some items differ, its least value, and the bits that they span."""
    words = ints(address)
    for word in range(2):
        low = high = words[word]
        for index in range(count):
            low, high = min(low, words[3 * index + word]), max(high, words[3 * index + word])
        if low != high:
            return word, low, bit_length(np.int64(np.uint64(high) - np.uint64(low)))
    return 0, 0, 0


@native
def _digit(value: int, low: int, shift: int) -> int:
    return int(np.int64(np.uint64(value) - np.uint64(low) >> np.uint64(shift)))


@rarely
def sort(data: int, total: int, scratch: Vector) -> None:
    """Sort by the most significant digit first, using only the bits in which items differ."""
    if total <= _FEW:
        _insertion_sort(view(Item, data), 0, total)
        return
    if _is_sorted(view(Item, data), total):
        return
    reserve(scratch, (ITEM_SIZE + 2) * total + (WORD << _MOST_BITS))
    spare, ends = view(Item, scratch.data), ints(scratch.data + ITEM_SIZE * total)
    # A stack of the start and length of each part that is still to be sorted.
    parts, depth = ints(scratch.data + ITEM_SIZE * total + (WORD << _MOST_BITS)), 2
    parts[0], parts[1] = 0, total
    while depth:
        depth -= 2
        start, count = parts[depth], parts[depth + 1]
        address = data + ITEM_SIZE * start
        word, low, bits = _spread(address, count)
        if bits == 0:
            continue
        shift = max(bits - min(bit_length(count), _MOST_BITS), 0)
        items, words, buckets = view(Item, address), ints(address), 1 << bits - shift
        for bucket in range(buckets):
            ends[bucket] = 0
        for index in range(count):
            ends[_digit(words[3 * index + word], low, shift)] += 1
        done = sizes = 0
        for bucket in range(buckets):
            size = ends[bucket]
            ends[bucket], done, sizes = done, done + size, sizes | size
        for index in range(count):
            bucket = _digit(words[3 * index + word], low, shift)
            spare[ends[bucket]] = items[index]
            ends[bucket] += 1
        copy(address, scratch.data, ITEM_SIZE * count)
        done = short = 0
        for bucket in range(buckets if sizes > _FEW else 0):  # No size is above their bitwise or.
            if ends[bucket] - done > _FEW:
                _insertion_sort(items, short, done)
                parts[depth], parts[depth + 1] = start + done, ends[bucket] - done
                depth, short = depth + 2, ends[bucket]
            done = ends[bucket]
        _insertion_sort(items, short, count)
