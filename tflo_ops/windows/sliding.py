"""Sliding windows: their options, their generated code, and the nodes of their statistics."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, TypeAlias, TypedDict

import numpy as np

from tflo.compiler.program import Call, Group
from tflo.compiler.site import Site
from tflo.durations import Duration, nanoseconds
from tflo.plan.arguments import number_argument, whole_number
from tflo.plan.node import (
    CONDITION,
    INTERNAL,
    LABEL,
    NUMBER,
    Argument,
    Cycle,
    Expression,
    Kind,
    Node,
    Span,
)
from tflo_ops.pointwise import condition, paired_with
from tflo_ops.windows import blocks, moments, samples, statistics, tallies
from tflo_ops.windows.statistics import Statistic
from tflo_ops.windows.window_op import WindowOp

Length: TypeAlias = int | Duration
"""A window: a number of samples, or a duration."""


class SampleOptions(TypedDict, total=False):
    """Which samples a statistic takes, and when it has enough.

    min_samples: How many samples a result needs.
    warmup: The result is `WarmingUp` until the key's first sample is this old.
    where: Take samples only where this is true, but answer on the other records too.
    """

    min_samples: int | None
    warmup: Duration | None
    where: Expression | bool | None


class WindowOptions(SampleOptions, total=False):
    """The options of a sliding window.

    closed: "right" is (t - d, t], "both" is [t - d, t] and "left" is [t - d, t). For a count
        window, "left" is the samples before this one.
    """

    closed: Literal["right", "both", "left"]


def length_of(window: object, name: str = "window") -> int | Span:
    """Check the length of a window, which is a count of samples or a duration."""
    if isinstance(window, str | timedelta | np.timedelta64):
        return Span(nanoseconds(window, name))
    if not isinstance(window, numbers.Integral) or isinstance(window, bool):
        raise TypeError(f'{name} must be an int, or a duration such as "30s", but is {window!r}.')
    return whole_number(window, name, least=1)


@dataclass(frozen=True)
class Sampling:
    """The `SampleOptions` of one operator, after they have been checked."""

    min_samples: int | None
    warmup: Span | None
    where: Argument

    @property
    def taken(self) -> Argument:
        """`where`, or the constant true if there is none."""
        return 1.0 if self.where is None else self.where

    @classmethod
    def of(cls, name: str, options: SampleOptions, known: type) -> "Sampling":
        """Check the options that a user gave to the operator `name`."""
        if unknown := set(options) - set(known.__annotations__):
            raise TypeError(
                f"{name} has no option {min(unknown)!r}. It has {', '.join(known.__annotations__)}."
            )
        needed, warmup, where = map(options.get, ("min_samples", "warmup", "where"))
        return cls(
            None if needed is None else whole_number(needed, "min_samples", least=0),
            None if warmup is None else Span(nanoseconds(warmup, "warmup", zero=True)),
            None if where is None else condition(where, "where"),
        )


@dataclass(frozen=True)
class Sliding(WindowOp):
    """A sliding window.

    Its node's arguments are x, `where`, the length, whether it is closed left, and `warmup`.
    """

    duration: int
    """The nanoseconds that the user gave, whatever `closed` is, or 0 for a count window."""
    name = "sliding"

    @property
    def timed(self) -> bool:
        return self.duration > 0

    def reach(self, node: Node) -> int:
        return self.duration

    def emit(self, site: Site) -> None:
        x, where, length, left, warmup = map(site.argument, site.node.args[:5])
        window, (strides, _) = f"{site.state}.samples", self.layout(site.readers)
        take = "True" if where == "None" else f"{where} == 1"
        slide = site.use(samples.slide_time if self.timed else samples.slide_count)
        arguments = f"{self.arguments(site)}, {x}, {take}, {length}, {left}"
        site.prefetch(f"{site.use(samples.fetch_ends)}({site.state_ahead}.samples, {strides})")
        # Where no sample is taken, the window answers even if x is absent.
        site.line(f"{site.result} = {x} if {take} else 0.0")
        with site.when(f"not unlikely({site.result} != {site.result})"):
            self.follow(site, f"{slide}({arguments}{', ts' * self.timed})", entered=take)
            if warmup != "None":
                with site.when(f"not {site.use(samples.warm)}({window}, ts, {take}, {warmup})"):
                    site.line(f"{site.result} = Absent.WarmingUp")

    def cycle(self, node: Node, readers: Sequence[Node]) -> Cycle | None:
        _, where, length, left, warmup, *partner = node.args
        if where is not None or warmup is not None or left or not isinstance(length, int):
            return None
        is_folded = all(a.fold or a.taps for a, _ in statistics.uses(readers))
        if not (is_folded and all(isinstance(y, Node) for y in partner)):
            return None
        return Cycle(length, *samples.INDEXES)

    def has_block_form(self, node: Node, readers: Sequence[Node]) -> bool:
        cycle, is_stacked = self.cycle(node, readers), self.layout(readers)[0][1] > 0
        return cycle is not None and (cycle.length <= blocks.LONGEST or not is_stacked)

    def block_form(self, group: Group) -> Call:
        length = group.node.args[2]
        assert isinstance(length, int)
        return blocks.call_for(group, length, self.layout(group.readers)[0][0])

    def emit_restore(self, site: Site) -> None:
        super().emit_restore(site)
        length, left = site.node.args[2:4]
        most = "NEVER" if self.timed else site.argument(length)
        waiting = "0" if not left else "NEVER" if self.timed else "1"
        site.line(f"{site.use(samples.check_sliding)}({site.state}.samples, {most}, {waiting})")


def apply(
    statistic: Statistic,
    x: Expression,
    window: object,
    options: WindowOptions,
    *arguments: Argument,
    fewest: int = 0,
    partner: tuple[Argument, ...] = (),
    kind: Kind = NUMBER,
) -> Node:
    """Build the node of a statistic of `x` over a sliding window. It needs `fewest` samples."""
    sampling = Sampling.of(statistic.name, options, WindowOptions)
    length, closed = length_of(window), options.get("closed", "right")
    if closed not in ("right", "both", "left"):
        raise ValueError(f'closed must be "right", "both" or "left", but is {closed!r}.')
    needed, duration = sampling.min_samples, length.nanoseconds if isinstance(length, Span) else 0
    op = Sliding(duration, of_labels=x.node.kind is LABEL, paired=bool(partner))
    if isinstance(length, Span):
        length = Span(length.nanoseconds + (closed != "right"))  # Times are whole nanoseconds.
    elif closed == "both":
        raise ValueError('closed="both" needs a duration. A count window is "right" or "left".')
    elif needed is None:
        needed = length
    elif needed > length:
        raise ValueError(f"min_samples is {needed}, but the window holds only {length} samples.")
    own = sampling.where, length, closed == "left", sampling.warmup
    node = Node(op, (statistic.source(x), *own, *partner), INTERNAL)
    return Node(statistic, (node, max(needed or 0, statistic.fewest, fewest), *arguments), kind)


def spread_of(
    statistic: Statistic, x: Expression, window: object, options: WindowOptions, ddof: int
) -> Node:
    """Build the node of a variance, a standard deviation or a z-score."""
    fewest = fewest_for(ddof)
    arguments = (int(ddof), x.node) if statistic is statistics.ZSCORE else (int(ddof),)
    return apply(statistic, x, window, options, *arguments, fewest=fewest)


def of_pairs(
    statistic: Statistic,
    x: Expression,
    other: object,
    window: object,
    options: WindowOptions,
    *ddof: int,
) -> Node:
    """Build the node of a covariance or a correlation. A sample needs both sides to be present."""
    partner, fewest = number_argument(other, statistic.name), fewest_for(*ddof)
    both = Expression(paired_with.node(statistic.source(x), partner))
    return apply(
        statistic, both, window, options, *map(int, ddof), fewest=fewest, partner=(partner,)
    )


def fewest_for(ddof: int = 0) -> int:
    """The fewest samples that leave a degree of freedom."""
    return whole_number(ddof, "ddof", least=0) + 1


def slope(x: Expression, window: object, per: object, options: WindowOptions) -> Node:
    """Build the node of a slope: against time or, for a count with no `per`, against position."""
    if per is None and not isinstance(length_of(window), Span):
        return apply(moments.SLOPE_BY_INDEX, x, window, options, 1)
    unit = Span(nanoseconds("1s" if per is None else per, "per"))
    return apply(moments.SLOPE_BY_TIME, x, window, options, unit, partner=(None,))


def is_repeat(x: Expression, window: object) -> Node:
    """Build the node that says whether an equal sample came earlier within a window."""
    length = length_of(window)
    window = window if isinstance(length, Span) else length + 1
    return apply(tallies.IS_REPEAT, x, window, {"min_samples": 1}, x.node, kind=CONDITION)


def fraction(q: object) -> float:
    """Check the argument `q` of a quantile."""
    if not isinstance(q, numbers.Real) or isinstance(q, bool):
        raise TypeError(f"q must be a number from 0 to 1, but is {q!r}.")
    if not 0 <= float(q) <= 1:
        raise ValueError(f"q must be from 0 to 1, but is {q!r}.")
    return float(q)
