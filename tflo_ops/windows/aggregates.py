"""Aggregates: the results that are kept up to date over the samples of any kind of window.

Nothing is ever subtracted, so a sample that has left leaves no trace. Many aggregates measure their
samples from the pivot, a sample that is in the window, so that a large offset costs no accuracy.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tflo.engine.values import NOT_YET
from tflo.native.arena import Arena
from tflo.native.jit import named, native
from tflo.native.memory import load, store, unlikely, view
from tflo.native.simd import greater, lesser, multiply_add
from tflo.native.structs import Struct, define
from tflo_ops.windows.previews import Memo, backs_of, settled_tail
from tflo_ops.windows.samples import Change, Samples, Strides, sample

Partial = tuple[float, ...]
"""The partial result of an aggregate over some consecutive samples."""


@dataclass(frozen=True, eq=False)
class Aggregate:
    """A result that follows a window. It has `state` for each key and `width` words a sample.

    `follow(state, window, change, arena, strides, offset, *parameters)` gives the summary that the
    statistics read. `offset` is where its words are in an entry of the front's stack or, if
    it is not `stacked`, of the ring.

    One that is not `stacked` holds memory of its own, so a peek moves its real state. It must keep
    track of which entries it holds, follow the window in both directions, and give a summary that
    does not depend on the way there.
    """

    name: str
    state: type[Struct]
    width: int
    follow: Callable[..., Any]
    summary: int
    """How many floats the summary is. If 0, it refers to the state, so it must be read at once."""
    fold: "Fold | None" = None
    taps: tuple[tuple[int, int], ...] = ()
    """If each float of the summary is a sample of a full count window of n, its (a, b): the sample
    is a * n + b before the newest."""
    stacked: bool = True
    remembers: str = ""
    """The state field, if any, that holds a sample which has left. Snapshots must save it."""


class Fold(NamedTuple):
    """The definition from which `blocks` makes the form for many windows at once."""

    empty: Partial
    add: Callable[..., Any]
    add_older: Callable[..., Any]
    merge: Callable[..., Any]
    distance: Callable[..., Any] | None


class SecondCoordinate(NamedTuple):
    """How to read a sample's partner, `read(window, index, stride)`, and measure between two."""

    kind: type
    read: Callable[..., Any]
    distance: Callable[..., Any]


@native
def _no_origin(state: Any, window: Samples, stride: int) -> None:
    pass


@native
def _sample(state: Any, window: Samples, index: int, stride: int) -> float:
    return sample(window, index, stride)


def _points(name: str, second: SecondCoordinate) -> tuple[Any, Any]:
    """Make `set_origin` and `point` for a coordinate that is measured from the pivot's partner."""
    _, read, distance = second

    @named(name)
    def set_origin(state: Any, window: Samples, stride: int) -> None:
        if window.tail > window.ring.head:
            state.origin = read(window, max(window.flip - 1, window.ring.head), stride)

    @named(name)
    def point(state: Any, window: Samples, index: int, stride: int) -> tuple[float, float]:
        return sample(window, index, stride), distance(read(window, index, stride), state.origin)

    return set_origin, point


def fold(
    name: str,
    empty: Partial,
    add: Callable[..., Any],
    merge: Callable[..., Any],
    *,
    prepend: Callable[..., Any] | None = None,
    second: SecondCoordinate | None = None,
    read: Callable[..., Any] = _sample,
) -> Aggregate:
    """Make a Two-Stacks aggregate from a partial result that can be added to and merged.

    `add(partial, n, x, pivot)` adds x to a partial of n samples. `merge(a, n_a, b, n_b)` joins two.
    Each sample of the front has the partial from there to the flip. The back has one.
    Where order matters, `prepend` adds an older sample. With a `second`, x is a pair.
    Otherwise it is what `read(state, window, index, stride)` finds in the ring.
    """
    add_older = prepend or add
    set_origin, point = _points(name, second) if second else (_no_origin, read)

    @named(name)
    def build_front(
        state: Any, window: Samples, change: Change, strides: Strides, stack: int
    ) -> None:
        front, flip = empty, window.flip
        index = view(Memo, change.memo).head if change.memo else flip
        if index < flip:
            front = load(stack + (flip - 1 - index) * strides[1], empty)
        while index > window.ring.head and window.front.size:
            index -= 1
            x = point(state, window, index, strides[0])
            front = add_older(front, flip - index - 1, x, window.pivot)
            store(stack + (flip - 1 - index) * strides[1], front)

    @named(name)
    def add_to_back(state: Any, window: Samples, change: Change, index: int, stride: int) -> None:
        x = point(state, window, index, stride)
        state.back = add(state.back, index - window.flip + change.dropped, x, window.pivot)

    @named(name)
    def follow(
        state: Any, window: Samples, change: Change, arena: Arena, strides: Strides, offset: int
    ) -> Any:
        head, flip, tail = window.ring.head, window.flip, window.tail
        index, stride, stack = change.old_tail, strides[0], window.front.data + offset
        if unlikely(change.flipped):
            set_origin(state, window, stride)
            build_front(state, window, change, strides, stack)
            state.back, index = empty, flip
        if change.several or unlikely(change.flipped):
            memo = view(Memo, change.memo)
            if change.memo and memo.tail > index:
                state.back, index = load(backs_of(memo) + offset, empty), memo.tail
            while index < settled_tail(window, change):
                add_to_back(state, window, change, index, stride)
                index += 1
            if change.memo:
                store(backs_of(memo) + offset, state.back)
        if not change.several and index < tail:
            add_to_back(state, window, change, index, stride)
        front = empty
        if flip > head and unlikely(window.front.size == 0):
            front = add_older(empty, 0, point(state, window, head, stride), window.pivot)
        elif flip > head:
            front = load(stack + (flip - 1 - head) * strides[1], empty)
        return merge(front, flip - head, state.back, tail - flip + change.dropped)

    kind: Any = tuple[(float,) * len(empty)]  # type: ignore[misc]
    fields = {"back": kind} | ({"origin": second.kind} if second else {})
    state, distance = define("Fold", fields, {"back": empty}), second and second.distance
    is_of_floats = not second or second.kind is float
    definition = Fold(empty, add, add_older, merge, distance) if is_of_floats else None
    return Aggregate(name, state, len(empty), follow, len(empty), definition)


@native
def _add_total(partial: Partial, n: int, x: float, pivot: float) -> Partial:
    return partial[0] + x, partial[1] + abs(x - pivot)


@native
def merge_sums(a: Partial, n_a: int, b: Partial, n_b: int) -> Partial:
    """Merge two partial results that each consist of two sums."""
    return a[0] + b[0], a[1] + b[1]


TOTAL = fold("total", (0.0, 0.0), _add_total, merge_sums)
"""The sum, and the total distance from the pivot, which is 0 only in a flat window."""


@native
def _add_weighted(partial: Partial, n: int, x: float, pivot: float) -> Partial:
    return _add_total(partial, n, x, pivot) + (multiply_add(n + 1.0, x, partial[2]),)  # noqa: RUF005


@native
def _prepend_weighted(partial: Partial, n: int, x: float, pivot: float) -> Partial:
    total = _add_total(partial, n, x, pivot)
    return total[0], total[1], partial[2] + total[0]


@native
def _merge_weighted(a: Partial, n_a: int, b: Partial, n_b: int) -> Partial:
    return a[0] + b[0], a[1] + b[1], multiply_add(1.0 * n_a, b[0], a[2] + b[2])


WEIGHTED = fold("weighted", (0.0,) * 3, _add_weighted, _merge_weighted, prepend=_prepend_weighted)
"""As `TOTAL`, and then the sum with the weights 1, 2 and so on, from the oldest."""


_RECIPROCALS = np.array([0.0, *(1 / n for n in range(1, 1024))])


@native
def reciprocal(n: int) -> float:
    """1 / n, or 0 for 0. Looking it up is quicker than dividing."""
    # The mask changes no index in range. It spares the test for a negative one.
    return 1 / n if unlikely(n >= len(_RECIPROCALS)) else _RECIPROCALS[n & 1023]


@native
def _add_moments(partial: Partial, n: int, x: float, pivot: float) -> Partial:
    # Welford (1962) and Chan (1979): each term is a square, so nothing cancels.
    gap = (x - pivot) - partial[0]
    step = gap * reciprocal(n + 1)
    return partial[0] + step, multiply_add(gap, gap - step, partial[1])


@native
def merge_moments(a: Partial, n_a: int, b: Partial, n_b: int) -> Partial:
    """Merge two means, measured from the same pivot, and their sums of squared distances."""
    gap = b[0] - a[0]
    step = gap * (n_b * reciprocal(n_a + n_b))
    return a[0] + step, multiply_add(step, gap * n_a, a[1] + b[1])


MOMENTS = fold("moments", (0.0, 0.0), _add_moments, merge_moments)
"""The mean minus the pivot, and the sum of the squared distances from the mean."""


def _extreme(name: str, empty: float, choose: Callable[..., Any]) -> Aggregate:
    """The aggregate that keeps whichever of two samples `choose` returns."""

    @named(name)
    def add(partial: Partial, n: int, x: float, pivot: float) -> Partial:
        return (choose(x, partial[0]),)

    @named(name)
    def merge(a: Partial, n_a: int, b: Partial, n_b: int) -> Partial:
        return (choose(b[0], a[0]),)

    return fold(name, (empty,), add, merge)


LEAST = _extreme("least", math.inf, lesser)
GREATEST = _extreme("greatest", -math.inf, greater)


@native
def _follow_ends(
    state: Any, window: Samples, change: Change, arena: Arena, strides: Strides, offset: int
) -> Partial:
    head, tail = window.ring.head, window.tail
    if tail == head:
        return 0.0, 0.0
    first = window.pivot if change.dropped else sample(window, head, strides[0])
    return first, sample(window, tail - 1, strides[0])


ENDS = Aggregate("ends", define("Nothing", {}), 0, _follow_ends, 2, taps=((1, -1), (0, 0)))
"""The first sample and the last."""


@native
def _follow_departed(
    state: Any, window: Samples, change: Change, arena: Arena, strides: Strides, offset: int
) -> Partial:
    if window.ring.head > change.old_head:
        state.last = sample(window, window.ring.head - 1, strides[0])
    return (state.last,)


_Departed = define("Departed", {"last": float}, {"last": NOT_YET})
DEPARTED = Aggregate(
    "departed", _Departed, 0, _follow_departed, 1, taps=((1, 0),), remembers="last"
)
"""The latest sample that has left the window."""
