"""What is kept over a window's samples, whatever kind of window it is.

Nothing is ever subtracted, so a sample that has left leaves no trace.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tflo.native import ring
from tflo.native.arena import Arena
from tflo.native.jit import named, native
from tflo.native.memory import greater, lesser, load, store, unlikely
from tflo.native.structs import Struct, define
from tflo_ops.samples import Change, Samples, sample

Partial = tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Aggregate:
    """Follows a window, with `state` for each key and `width` words beside each sample.

    `follow(state, window, change, arena, stride, offset, *parameters)` gives the summary that the
    statistics read. `offset` is where its words are in an entry.
    """

    name: str
    state: type[Struct]
    width: int
    follow: Callable[..., Any]


def fold(
    name: str, empty: Partial, add: Callable[..., Any], merge: Callable[..., Any]
) -> Aggregate:
    """The aggregate of a partial result that can take one more sample and be merged.

    `add(partial, n, x, pivot)` adds x to a partial of n samples. `merge(a, n_a, b, n_b)` joins two.
    Each sample of the front has beside it the partial from there to the flip. The back has one.
    """

    @named(name)
    def follow(
        state: Any, window: Samples, change: Change, arena: Arena, stride: int, offset: int
    ) -> Any:
        head, flip, tail = window.ring.head, window.flip, window.tail
        index = change.old_tail
        if unlikely(change.flipped):
            front, index = empty, flip
            while index > head:
                index -= 1
                front = add(front, flip - index - 1, sample(window, index, stride), window.pivot)
                store(ring.place(window.ring, index, stride) + offset, front)
            state.back, index = empty, flip
        while index < tail:
            state.back = add(state.back, index - flip, sample(window, index, stride), window.pivot)
            index += 1
            if not change.several:
                break
        front = (
            load(ring.place(window.ring, head, stride) + offset, empty) if flip > head else empty
        )
        return merge(front, flip - head, state.back, tail - flip)

    kind: Any = tuple[(float,) * len(empty)]  # type: ignore[misc]
    return Aggregate(name, define("Fold", {"back": kind}, {"back": empty}), len(empty), follow)


@native
def _add_total(partial: Partial, n: int, x: float, pivot: float) -> Partial:
    return partial[0] + x, partial[1] + abs(x - pivot)


@native
def _merge_totals(a: Partial, n_a: int, b: Partial, n_b: int) -> Partial:
    return a[0] + b[0], a[1] + b[1]


TOTAL = fold("total", (0.0, 0.0), _add_total, _merge_totals)
"""The sum, and the distance from the pivot in all, which is 0 only in a flat window."""


@native
def _add_moments(partial: Partial, n: int, x: float, pivot: float) -> Partial:
    # Youngs and Cramer (1971): each term is a square, so nothing cancels.
    shifted, squares = partial
    gap = n * (x - pivot) - shifted
    return shifted + (x - pivot), squares + gap * (gap / max(n * (n + 1), 1))


@native
def _merge_moments(a: Partial, n_a: int, b: Partial, n_b: int) -> Partial:
    gap = n_b * a[0] - n_a * b[0]
    return a[0] + b[0], a[1] + b[1] + gap * (gap / max(float(n_a * n_b) * (n_a + n_b), 1.0))


MOMENTS = fold("moments", (0.0, 0.0), _add_moments, _merge_moments)
"""The sum of the samples less the pivot, and the sum of their squared distances from the mean."""


@native
def _add_least(partial: Partial, n: int, x: float, pivot: float) -> Partial:
    return (lesser(x, partial[0]),)


@native
def _merge_least(a: Partial, n_a: int, b: Partial, n_b: int) -> Partial:
    return _add_least(a, n_a, b[0], 0.0)


LEAST = fold("least", (math.inf,), _add_least, _merge_least)


@native
def _add_greatest(partial: Partial, n: int, x: float, pivot: float) -> Partial:
    return (greater(x, partial[0]),)


@native
def _merge_greatest(a: Partial, n_a: int, b: Partial, n_b: int) -> Partial:
    return _add_greatest(a, n_a, b[0], 0.0)


GREATEST = fold("greatest", (-math.inf,), _add_greatest, _merge_greatest)
