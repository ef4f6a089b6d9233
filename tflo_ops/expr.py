"""`Expr`: the methods that describe a computation. Each builds a node and computes nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Concatenate, NoReturn, ParamSpec, TypeVar, Unpack

from tflo.engine.durations import Duration
from tflo.engine.node import Expression
from tflo_ops import closing, decay, detectors, events, pointwise, sliding, statistics
from tflo_ops.pointwise import arithmetic, logic
from tflo_ops.sliding import Length, SampleOptions, WindowOptions

P = ParamSpec("P")
R = TypeVar("R")


class Expr(Expression):
    """A number, a condition or a label that has a value, or is absent, at each record.

    A `window` is an int, for the last n samples, or a duration d, for those in (t - d, t].
    Every window takes `closed`, `min_samples`, `warmup` and `where`.
    """

    __slots__ = ()
    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to these methods

    def __repr__(self) -> str:
        return f"<Expr {self.node.op.name}: {self.node.kind.name}>"

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "An expression has no truth value while the graph is built. Use & for and, | for or "
            "and ~ for not, and write a < x < b as (a < x) & (x < b)."
        )

    def pipe(
        self, function: Callable[Concatenate[Expr, P], R], *args: P.args, **keywords: P.kwargs
    ) -> R:
        """`function(self, ...)`, so that your own functions chain as methods do."""
        return function(self, *args, **keywords)

    # Arithmetic

    def __add__(self, other: Expr | float) -> Expr:
        return Expr(arithmetic(pointwise.add, self, other))

    def __radd__(self, other: float) -> Expr:
        return Expr(arithmetic(pointwise.add, other, self))

    def __sub__(self, other: Expr | float) -> Expr:
        return Expr(arithmetic(pointwise.subtract, self, other))

    def __rsub__(self, other: float) -> Expr:
        return Expr(arithmetic(pointwise.subtract, other, self))

    def __mul__(self, other: Expr | float) -> Expr:
        return Expr(arithmetic(pointwise.multiply, self, other))

    def __rmul__(self, other: float) -> Expr:
        return Expr(arithmetic(pointwise.multiply, other, self))

    def __truediv__(self, other: Expr | float) -> Expr:
        return Expr(arithmetic(pointwise.divide, self, other))

    def __rtruediv__(self, other: float) -> Expr:
        return Expr(arithmetic(pointwise.divide, other, self))

    def __pow__(self, other: Expr | float) -> Expr:
        return Expr(arithmetic(pointwise.power, self, other))

    def __rpow__(self, other: float) -> Expr:
        return Expr(arithmetic(pointwise.power, other, self))

    def __neg__(self) -> Expr:
        return Expr(arithmetic(pointwise.negate, self))

    def __abs__(self) -> Expr:
        return Expr(arithmetic(pointwise.absolute, self))

    def abs(self) -> Expr:
        """The absolute value, as `abs(x)` gives it."""
        return abs(self)

    # Conditions

    def __lt__(self, other: Expr | float) -> Expr:
        return Expr(arithmetic(pointwise.less, self, other))

    def __le__(self, other: Expr | float) -> Expr:
        return Expr(arithmetic(pointwise.at_most, self, other))

    def __gt__(self, other: Expr | float) -> Expr:
        return Expr(arithmetic(pointwise.greater, self, other))

    def __ge__(self, other: Expr | float) -> Expr:
        return Expr(arithmetic(pointwise.at_least, self, other))

    def __eq__(self, other: object) -> Expr:  # type: ignore[override]
        return Expr(pointwise.equals(self, other))

    def __ne__(self, other: object) -> Expr:  # type: ignore[override]
        return ~(self == other)

    __hash__ = None  # type: ignore[assignment]

    def __and__(self, other: Expr | bool) -> Expr:
        return Expr(logic(pointwise.both, "&", self, other))

    def __rand__(self, other: bool) -> Expr:
        return Expr(logic(pointwise.both, "&", other, self))

    def __or__(self, other: Expr | bool) -> Expr:
        return Expr(logic(pointwise.either, "|", self, other))

    def __ror__(self, other: bool) -> Expr:
        return Expr(logic(pointwise.either, "|", other, self))

    def __invert__(self) -> Expr:
        return Expr(logic(pointwise.invert, "~", self))

    def is_in(self, values: Iterable[str | int | bytes]) -> Expr:
        """Whether this label is one of `values`."""
        return Expr(pointwise.is_in(self, values))

    # Absence

    def is_absent(self) -> Expr:
        """Whether this is absent, for any reason."""
        return Expr(pointwise.is_absent.node(self.node))

    def fill(self, replacement: Expr | float | str) -> Expr:
        """This, or `replacement` where it is absent."""
        return Expr(pointwise.fill(self, replacement))

    # Sliding windows

    def sum(self, window: Length, **options: Unpack[WindowOptions]) -> Expr:
        """The sum of the samples in the window."""
        return Expr(sliding.over(statistics.SUM, self, window, options))

    def mean(self, window: Length, **options: Unpack[WindowOptions]) -> Expr:
        """The mean of the samples in the window."""
        return Expr(sliding.over(statistics.MEAN, self, window, options))

    sma = mean

    def count(self, window: Length, **options: Unpack[WindowOptions]) -> Expr:
        """How many samples are in the window."""
        return Expr(sliding.over(statistics.COUNT, self, window, options))

    def min(self, window: Length, **options: Unpack[WindowOptions]) -> Expr:
        """The least sample in the window."""
        return Expr(sliding.over(statistics.MIN, self, window, options))

    def max(self, window: Length, **options: Unpack[WindowOptions]) -> Expr:
        """The greatest sample in the window."""
        return Expr(sliding.over(statistics.MAX, self, window, options))

    def var(self, window: Length, *, ddof: int = 1, **options: Unpack[WindowOptions]) -> Expr:
        """The variance: the squared distances from the mean, over n - ddof."""
        return Expr(sliding.spread(statistics.VAR, self, window, options, ddof))

    def std(self, window: Length, *, ddof: int = 1, **options: Unpack[WindowOptions]) -> Expr:
        """The standard deviation: the square root of `var`."""
        return Expr(sliding.spread(statistics.STD, self, window, options, ddof))

    def zscore(self, window: Length, *, ddof: int = 1, **options: Unpack[WindowOptions]) -> Expr:
        """(x - mean) / std over the window. `DivideByZero` if the window is flat."""
        return Expr(sliding.spread(statistics.ZSCORE, self, window, options, ddof))

    def quantile(self, window: Length, q: float, **options: Unpack[WindowOptions]) -> Expr:
        """The quantile `q`, from 0 to 1, interpolated linearly between two samples."""
        return Expr(
            sliding.over(statistics.QUANTILE_OF, self, window, options, sliding.fraction(q))
        )

    def median(self, window: Length, **options: Unpack[WindowOptions]) -> Expr:
        """The quantile 0.5."""
        return self.quantile(window, 0.5, **options)

    def ema(
        self, window: Length, *, adjust: bool | None = None, **options: Unpack[SampleOptions]
    ) -> Expr:
        """The exponential moving average.

        Over a count n, the weight is 2 / (n + 1), and it starts from the mean of the first n
        samples. Over a duration, it is the mean of all samples, each weighted 2^(-age / window).
        `adjust=False` is the recursive form, in which a sample's weight comes from the time since
        the one before.
        """
        return Expr(decay.ema(self, window, adjust, options))

    # Events

    def at(self, event: Expr | ClosingWindow) -> Expr:
        """This as last computed, each time that `event` ticks."""
        return Expr(events.at(self, event))

    def get(self, field: str) -> Expr:
        """One field of a result that has several, such as a pulse's "peak"."""
        return Expr(events.part(self, field))

    # Windows that close

    def session_tumbling(
        self,
        inactivity_gap: Duration,
        max_session: Duration | None = None,
        *,
        where: Expr | None = None,
    ) -> ClosingWindow:
        """Sessions. One closes when its gap is exceeded, or when it is `max_session` long."""
        return ClosingWindow(closing.session(self, inactivity_gap, max_session, where))

    def tumbling(
        self,
        size: Duration,
        *,
        every: Duration | None = None,
        offset: Duration | None = None,
        empty: bool = False,
        where: Expr | None = None,
    ) -> ClosingWindow:
        """The windows [k * every + offset, k * every + offset + size), counted from the epoch.

        `every` is `size` unless it is given. A window with no sample ticks only if `empty`.
        """
        return ClosingWindow(closing.tumbling(self, size, every, offset, empty, where))

    # Detectors

    def cross(self, level: Expr | float) -> Expr:
        """Ticks a `Cross` when this changes side. The first sample only sets the side."""
        return detectors.cross(self, level, True, True)

    def cross_above(self, level: Expr | float) -> Expr:
        """Ticks `Cross.Rising` when this goes from below `level` to at or above it."""
        return detectors.cross(self, level, True, False)

    def cross_under(self, level: Expr | float) -> Expr:
        """Ticks `Cross.Falling` when this goes from at or above `level` to below it."""
        return detectors.cross(self, level, False, True)

    def hysteresis(self, on: Expr | float, off: Expr | float) -> Expr:
        """Ticks `Rising` when it is off and x >= on, and `Falling` when it is on and x < off."""
        return Expr(detectors.hysteresis_of(self, on, off))

    def band(self, low: Expr | float, high: Expr | float) -> Expr:
        """Ticks a `Band` when this enters or leaves [low, high]."""
        detectors.ordered("band", low=low, high=high)
        return detectors.band(self, low, high)

    def glitch(self, level: Expr | float, min_width: Duration) -> Expr:
        """Ticks a `Pulse` when one ends: `Valid` if it lasted `min_width`, else `Glitch`."""
        return detectors.glitch(self, level, min_width)

    def runt(self, low: Expr | float, high: Expr | float) -> Expr:
        """Ticks a `Pulse` when one above `low` ends: `Valid` if it reached `high`, else `Runt`."""
        detectors.ordered("runt", low=low, high=high)
        return detectors.runt(self, low, high)

    def pulse_width(self, level: Expr | float, min_width: Duration, max_width: Duration) -> Expr:
        """Ticks a `Pulse`: `TooShort` or `Valid` at its end, or `TooLong` as soon as it is."""
        return Expr(detectors.pulse_width_of(self, level, min_width, max_width))

    def silence(self, duration: Duration) -> Expr:
        """Ticks True, once, when the key has had no sample for longer than `duration`."""
        return Expr(detectors.silence_of(self, duration))

    def held(self, duration: Duration) -> Expr:
        """Ticks True, once, when this condition has been true for longer than `duration`."""
        return Expr(detectors.held_of(self, duration))


class ClosingWindow(Expression):
    """Sessions, or tumbling windows. As an output each is a `Window`. Its aggregates are events."""

    __slots__ = ()

    def sum(self) -> Expr:
        """The sum of each window's samples."""
        return Expr(closing.statistic_of(self.node, statistics.SUM))

    def mean(self) -> Expr:
        """The mean of each window's samples."""
        return Expr(closing.statistic_of(self.node, statistics.MEAN))

    def count(self) -> Expr:
        """How many samples each window has."""
        return Expr(closing.statistic_of(self.node, statistics.COUNT))

    def min(self) -> Expr:
        """Each window's least sample."""
        return Expr(closing.statistic_of(self.node, statistics.MIN))

    def max(self) -> Expr:
        """Each window's greatest sample."""
        return Expr(closing.statistic_of(self.node, statistics.MAX))

    def first(self) -> Expr:
        """Each window's first sample."""
        return Expr(closing.statistic_of(self.node, statistics.FIRST))

    def last(self) -> Expr:
        """Each window's last sample."""
        return Expr(closing.statistic_of(self.node, statistics.LAST))

    def var(self, *, ddof: int = 1) -> Expr:
        """Each window's variance."""
        return Expr(closing.spread_of(self.node, statistics.VAR, ddof))

    def std(self, *, ddof: int = 1) -> Expr:
        """Each window's standard deviation."""
        return Expr(closing.spread_of(self.node, statistics.STD, ddof))

    def quantile(self, q: float) -> Expr:
        """Each window's quantile `q`, from 0 to 1, interpolated linearly."""
        return Expr(closing.statistic_of(self.node, statistics.QUANTILE_OF, sliding.fraction(q)))

    def median(self) -> Expr:
        """Each window's quantile 0.5."""
        return self.quantile(0.5)

    def get(self, field: str) -> Expr:
        """One field of each `Window`, such as "reason"."""
        return Expr(events.part(self, field))
