"""Moves a copy of a window's state for a peek, without changing what the real window will give.

The copy shares the real ring, and writes the peeked sample just past its end. It takes the same
step as the real window would, so the results have the same bits. Where that step is long, because
the window flips or many waiting samples enter, a `Memo` keeps the work for the next peek.
"""

from ctypes import sizeof

from tflo.native import ring
from tflo.native.arena import Arena, Piece, resize_piece
from tflo.native.jit import native, rarely
from tflo.native.memory import address_of, view
from tflo.native.structs import Struct
from tflo_ops.windows.samples import Bounds, Change, Samples, Strides, advance

_FEW = 16
"""So many samples may enter in a peek without a memo."""


class Memo(Struct):
    """The partial results that peeks have worked out for one place of the flip.

    It is followed by one stack entry with the partial results of the back, and then by the front's
    stack. All are made of samples in the real ring, whose indexes never change, so they stay true.
    """

    flip: int
    head: int  # The stack is built from the flip down to this entry.
    tail: int  # The back's partial results are of the entries from the flip up to this one.


_MEMO_SIZE = sizeof(Memo)


@native
def backs_of(memo: Memo) -> int:
    """The address of the partial results of the back."""
    address: int = address_of(memo[1])
    return address


@native
def settled_tail(window: Samples, change: Change) -> int:
    """The end of the window's samples, without the one that the step itself may have added."""
    return window.tail if change.several else change.old_tail


@native
def share_ring(window: Samples, home: Samples, arena: Arena, strides: Strides) -> None:
    """Make room for one more entry in the real ring, so that the copy never has to grow it."""
    ring.push(home.ring, arena, strides[0])
    home.ring.end -= 1
    window.ring = home.ring


@rarely
def _memo_for(spare: Piece, arena: Arena, flip: int, tail: int, size: int) -> int:
    """The address of a memo for a flip, followed by `size` bytes, whose back ends by `tail`."""
    size += _MEMO_SIZE
    is_new = size > spare.size
    if is_new:
        resize_piece(spare, arena, size + size // 4)
    memo = view(Memo, spare.data)
    if is_new or memo.flip != flip:
        memo.flip = memo.head = memo.tail = flip
    if memo.tail > tail:
        memo.tail = flip
    return spare.data


@native
def preview(
    window: Samples, arena: Arena, strides: Strides, bounds: Bounds, home: Samples
) -> Change:
    """As `samples.move`, for a copy of the window `home`."""
    change, memo = advance(window, strides[0], bounds), 0
    tail, has_stack = settled_tail(window, change), window.flip - bounds.head > 1
    if change.flipped:
        window.front.size = 0
    if strides[1] and (has_stack if change.flipped else tail - change.old_tail > _FEW):
        # There is room down to the real head, for a later peek at an earlier time.
        stack_size = (window.flip - change.old_head) * strides[1] * change.flipped
        memo = _memo_for(home.spare, arena, window.flip, tail, strides[1] + stack_size)
        if change.flipped:
            window.front.data = backs_of(view(Memo, memo)) + strides[1]
            window.front.size = stack_size
    return Change(change.old_head, change.old_tail, change.flipped, change.several, 0, memo)


@native
def note_progress(window: Samples, change: Change) -> None:
    """Record how far the aggregates have filled the memo, once they all have."""
    if change.memo:
        memo = view(Memo, change.memo)
        memo.head, memo.tail = min(memo.head, window.ring.head), settled_tail(window, change)
