"""How often each value is in a window, in order: for ranks, distinct values and repeats.

A short window is simply looked through, several samples at an instruction. A long one has a
crit-bit tree (Morrison's PATRICIA, 1968) whose branches count the samples below them. That needs no
balancing, and no input can make it deeper than a float has bits.
"""

from tflo.execution.labels import canonical
from tflo.native import ring
from tflo.native.arena import Arena
from tflo.native.jit import native
from tflo.native.memory import bit_length, bits_of, floats, unlikely, view
from tflo.native.ring import Ring
from tflo.native.structs import WORD, Struct
from tflo_ops.windows.aggregates import Aggregate
from tflo_ops.windows.samples import Change, Samples, Strides, sample
from tflo_ops.windows.statistics import Statistic

_SHORT = 160
"""A window gets a tree at twice this length, and keeps it until it is down to this."""
_PAIR_SIZE = 64
_SIGN = -(2**63)


class Branch(Struct):
    """The samples whose codes differ only in their lowest `width` bits. A leaf has the width 0."""

    code: int
    width: int
    count: int
    pair: int  # where its two halves are; in a free pair, the next free one


class Tally(Struct):
    """The tree, if the root has a count. `pairs` is a ring whose head stays at 0."""

    root: Branch
    pairs: Ring
    free: int = -1
    distinct: int


@native
def _code(x: float, is_label: bool) -> int:
    """Bits that, unsigned, are in the order of the numbers."""
    bits: int = bits_of(canonical(x) if is_label else x + 0.0)
    return bits ^ (bits >> 63 | _SIGN)


@native
def _pair(tally: Tally, index: int) -> Branch:
    halves: Branch = view(Branch, tally.pairs.data + index * _PAIR_SIZE)
    return halves


@native
def _side(branch: Branch, code: int) -> int:
    return code >> branch.width - 1 & 1


@native
def _holds(branch: Branch, code: int) -> bool:
    return bool(bit_length(code ^ branch.code) <= branch.width)


@native
def _add(tally: Tally, arena: Arena, code: int) -> None:
    branch = tally.root
    if unlikely(branch.count == 0):
        branch.code, branch.width, tally.distinct = code, 0, 1
    elif unlikely(tally.free < 0):  # Now, since the pairs may move.
        view(Branch, ring.push(tally.pairs, arena, _PAIR_SIZE)).pair = -1
        tally.free = tally.pairs.end - 1
    while branch.width and _holds(branch, code):
        branch.count += 1
        branch = _pair(tally, branch.pair)[_side(branch, code)]
    if not _holds(branch, code):
        width, index = bit_length(code ^ branch.code), tally.free
        halves, side = _pair(tally, index), code >> width - 1 & 1
        tally.free, tally.distinct = halves.pair, tally.distinct + 1
        halves[1 - side] = branch
        halves[side].code, halves[side].width, halves[side].count = code, 0, 1
        branch.width, branch.pair = width, index
    branch.count += 1


@native
def _remove(tally: Tally, code: int) -> None:
    """Take out a sample, which is not the only one."""
    branch = tally.root
    while branch.width:
        index, side = branch.pair, _side(branch, code)
        halves = _pair(tally, index)
        if halves[side].count == 1:
            branch[0] = halves[1 - side]
            halves.pair, tally.free, tally.distinct = tally.free, index, tally.distinct - 1
            return
        branch.count -= 1
        branch = halves[side]
    branch.count -= 1


@native
def _locate(tally: Tally, code: int) -> tuple[int, int]:
    """How many samples are less than a code's value, and how many are equal to it."""
    branch, less = tally.root, 0
    while branch.width and _holds(branch, code):
        halves, side = _pair(tally, branch.pair), _side(branch, code)
        less += side * halves.count
        branch = halves[side]
    if _holds(branch, code):
        return less, branch.count
    return less + branch.count * (branch.code ^ _SIGN < code ^ _SIGN), 0


@native
def _look_through(
    entries: Ring, first: int, end: int, stride: int, x: float, is_label: bool
) -> tuple[int, int]:
    """As `_locate`, among some entries of a ring."""
    less = equal = 0
    x = canonical(x) if is_label else x
    while first < end:
        count = min(end - first, entries.mask + 1 - (first & entries.mask))
        samples = floats(ring.place(entries, first, stride))
        for index in range(count):
            other = samples[index * (stride // WORD)]
            other = canonical(other) if is_label else other
            less += other < x
            equal += other == x
        first += count
    return less, equal


@native
def _is_new(window: Samples, index: int, first: int, end: int, stride: int, is_label: bool) -> bool:
    """Whether none of some samples is equal to the one at an index."""
    x = sample(window, index, stride)
    return _look_through(window.ring, first, end, stride, x, is_label)[1] == 0


Counted = tuple[Tally, Samples, int, bool]
"""A tally, its window, the ring's stride, and whether the samples are labels."""


@native
def _follow(
    tally: Tally,
    window: Samples,
    change: Change,
    arena: Arena,
    strides: Strides,
    offset: int,
    is_label: bool,
    needs_distinct: bool,
) -> Counted:
    head, tail, stride = window.ring.head, window.tail, strides[0]
    leaving, entering, had_tree = change.old_head, change.old_tail, tally.root.count > 0
    has_tree = tail - head > (_SHORT if had_tree else 2 * _SHORT)
    # A burst leaves pairs scattered over much memory, so the few that remain start afresh.
    if unlikely(head >= entering or has_tree != had_tree or tally.pairs.end > 16 * (tail - head)):
        tally.root.count = tally.root.width = tally.pairs.end = tally.distinct = 0
        tally.free, leaving, entering = -1, head, head
        if had_tree:
            ring.clear(tally.pairs, arena)
    if has_tree:
        for index in range(leaving, head):
            _remove(tally, _code(sample(window, index, stride), is_label))
        for index in range(entering, tail):
            _add(tally, arena, _code(sample(window, index, stride), is_label))
    elif needs_distinct:
        for index in range(leaving, head):
            tally.distinct -= _is_new(window, index, index + 1, entering, stride, is_label)
        for index in range(entering, tail):
            tally.distinct += _is_new(window, index, head, index, stride, is_label)
    return tally, window, stride, is_label


TALLY = Aggregate("tally", Tally, 0, _follow, stacked=False)


@native
def _count(counted: Counted, x: float) -> tuple[int, int]:
    tally, window, stride, is_label = counted
    if tally.root.count:
        return _locate(tally, _code(x, is_label))
    return _look_through(window.ring, window.ring.head, window.tail, stride, x, is_label)


@native
def _rank(counted: Counted, n: int, pivot: float, x: float) -> float:
    less, equal = _count(counted, x)
    return less + 0.5 * (equal + 1)


@native
def _n_unique(counted: Counted, n: int, pivot: float) -> float:
    return counted[0].distinct


@native
def _is_repeat(counted: Counted, n: int, pivot: float, x: float) -> bool:
    return _count(counted, x)[1] > 1


RANK = Statistic("rank", TALLY, _rank, modes=(False,))
N_UNIQUE = Statistic("n_unique", TALLY, _n_unique, fewest=0, modes=(True,), takes_labels=True)
IS_REPEAT = Statistic("is_repeat", TALLY, _is_repeat, modes=(False,), takes_labels=True)
