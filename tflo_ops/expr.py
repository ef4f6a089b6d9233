"""`Expr`: the methods that describe a computation. Each builds a node and computes nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from enum import Enum
from typing import Any, Concatenate, NamedTuple, NoReturn, ParamSpec, TypeAlias, TypeVar, Unpack

from tflo.durations import Duration, nanoseconds
from tflo.plan.arguments import flag, scalar_argument
from tflo.plan.fields import TimeZone
from tflo.plan.node import LABEL, Expression, Node, Span
from tflo_ops import (
    cumulative,
    decay,
    detectors,
    diagram,
    elementary,
    events,
    history,
    keying,
    pointwise,
    resets,
    selection,
    udf,
)
from tflo_ops.closing import summaries
from tflo_ops.closing.methods import WindowStatistics
from tflo_ops.formulas import formula, records_calls
from tflo_ops.lines import several_lines
from tflo_ops.pointwise import arithmetic, logic
from tflo_ops.selection import sampled_where
from tflo_ops.windows import frequencies, moments, sliding, statistics, tallies, time_weighted
from tflo_ops.windows.sliding import Length, SampleOptions, WindowOptions
from tflo_ops.windows.time_weighted import TimeWeightedOptions

P = ParamSpec("P")
R = TypeVar("R")
Range: TypeAlias = "tuple[Expr | float, Expr | float]"


@several_lines
class Bands(NamedTuple):
    """A mean, and the lines a number of standard deviations above and below it."""

    upper: Expr
    middle: Expr
    lower: Expr

    def reset(self, when: Expression) -> Bands:
        """Each line, started afresh as by `Expr.reset`."""
        return type(self)(*(line.reset(when) for line in self))


@records_calls
class Expr(Expression):
    """A number, a condition or a label that has a value, or is absent, at each record.

    The methods' descriptions call the expression x. A sample is a value of x that is present.
    A `window` is an int, for the last n samples, or a duration d, for those in (t - d, t].
    Every window takes `closed`, `min_samples`, `warmup` and `where`.
    """

    __slots__ = ()
    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to these methods

    def __repr__(self) -> str:
        return f"<Expr {formula(self)}: {self.node.kind.name}>"

    def _repr_svg_(self) -> str:
        return diagram.of_expression(self)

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

    def over(self, *fields: str) -> Expr:
        """x, with the state of its operators kept by these fields instead of the graph's key.

        With no fields there is one state for all records. An inner `over` wins for its own part.
        Where one of the fields is null, it is `Missing`. x must be a value with no timer in it.
        """
        return Expr(keying.over(self, fields))

    def reset(self, when: Expression) -> Expr:
        """x, with its operators started afresh for a key just before `when` is true or ticks.

        Open windows are discarded. `when` itself is not reset, and an event's value does not count.
        """
        return Expr(resets.reset(self, when))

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

    def __floordiv__(self, other: Expr | float) -> Expr:
        return Expr(arithmetic(pointwise.floor_divide, self, other))

    def __rfloordiv__(self, other: float) -> Expr:
        return Expr(arithmetic(pointwise.floor_divide, other, self))

    def __mod__(self, other: Expr | float) -> Expr:
        return Expr(arithmetic(pointwise.modulo, self, other))

    def __rmod__(self, other: float) -> Expr:
        return Expr(arithmetic(pointwise.modulo, other, self))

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

    def sign(self) -> Expr:
        """1 if x is above 0, -1 if it is below, and otherwise 0."""
        return Expr(arithmetic(elementary.sign, self))

    def sqrt(self) -> Expr:
        """The square root. `DomainError` below 0."""
        return Expr(arithmetic(elementary.sqrt, self))

    def log(self) -> Expr:
        """The natural logarithm. `DomainError` at 0 and below."""
        return Expr(arithmetic(elementary.log, self))

    def log10(self) -> Expr:
        """The logarithm to the base 10."""
        return Expr(arithmetic(elementary.log10, self))

    def log2(self) -> Expr:
        """The logarithm to the base 2."""
        return Expr(arithmetic(elementary.log2, self))

    def log1p(self) -> Expr:
        """The natural logarithm of 1 + x, accurate near 0. `DomainError` at -1 and below."""
        return Expr(arithmetic(elementary.log1p, self))

    def exp(self) -> Expr:
        """e to the power of x. `DomainError` if that overflows."""
        return Expr(arithmetic(elementary.exp, self))

    def sin(self) -> Expr:
        """The sine of x radians."""
        return Expr(arithmetic(elementary.sin, self))

    def cos(self) -> Expr:
        """The cosine of x radians."""
        return Expr(arithmetic(elementary.cos, self))

    def tan(self) -> Expr:
        """The tangent of x radians."""
        return Expr(arithmetic(elementary.tan, self))

    def asin(self) -> Expr:
        """The arc sine, in radians. `DomainError` outside [-1, 1]."""
        return Expr(arithmetic(elementary.asin, self))

    def acos(self) -> Expr:
        """The arc cosine, in radians. `DomainError` outside [-1, 1]."""
        return Expr(arithmetic(elementary.acos, self))

    def atan(self) -> Expr:
        """The arc tangent, in radians."""
        return Expr(arithmetic(elementary.atan, self))

    def atan2(self, other: Expr | float) -> Expr:
        """`math.atan2(x, other)`: the angle of the point (other, x), from -pi to pi."""
        return Expr(arithmetic(elementary.atan2, self, other))

    def floor(self) -> Expr:
        """The greatest whole number that is not above x."""
        return Expr(arithmetic(elementary.floor, self))

    def ceil(self) -> Expr:
        """The least whole number that is not below x."""
        return Expr(arithmetic(elementary.ceil, self))

    def round(self, decimals: int = 0) -> Expr:
        """x rounded to `decimals` places, with halves to even, as in Polars and pandas."""
        return Expr(elementary.rounded(self, decimals))

    __floor__, __ceil__, __round__ = floor, ceil, round  # noqa: A003

    def clip(self, low: Expr | float | None = None, high: Expr | float | None = None) -> Expr:
        """x, but at least `low` and at most `high`. `DomainError` if `low` is above `high`."""
        return Expr(elementary.clipped(self, low, high))

    def scale(self, from_range: Range, to_range: Range) -> Expr:
        """x mapped linearly from `from_range` to `to_range`. The result is not clipped."""
        return Expr(elementary.scaled(self, from_range, to_range))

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

    def choose(self, a: Expr | float | str | Enum, b: Expr | float | str | Enum) -> Expr:
        """`a` where this condition is true, and `b` where it is false. The other may be absent."""
        return Expr(selection.chosen(self, a, b))

    # Absence

    def is_absent(self) -> Expr:
        """Whether x is absent, for any reason."""
        return Expr(pointwise.is_absent.node(self.node))

    def fill(self, replacement: Expr | float | str) -> Expr:
        """x, or `replacement` where x is absent."""
        return Expr(pointwise.fill(self, replacement))

    def forward_fill(self, limit: Length | None = None) -> Expr:
        """x or, where x is absent, its latest sample.

        `limit` is how many absent values in a row are filled, or how old the sample may be.
        """
        return Expr(history.forward_fill(self, limit))

    # Sliding windows

    def sum(self, window: Length, **options: Unpack[WindowOptions]) -> Expr:
        """The sum of the samples in the window."""
        return Expr(sliding.apply(statistics.SUM, self, window, options))

    def mean(self, window: Length, **options: Unpack[WindowOptions]) -> Expr:
        """The mean of the samples in the window. `sma` is another name for it."""
        return Expr(sliding.apply(statistics.MEAN, self, window, options))

    sma = mean
    """The simple moving average: another name for `mean`."""

    def count(self, window: Length, **options: Unpack[WindowOptions]) -> Expr:
        """How many samples are in the window."""
        return Expr(sliding.apply(statistics.COUNT, self, window, options))

    def min(self, window: Length, **options: Unpack[WindowOptions]) -> Expr:
        """The least sample in the window."""
        return Expr(sliding.apply(statistics.MIN, self, window, options))

    def max(self, window: Length, **options: Unpack[WindowOptions]) -> Expr:
        """The greatest sample in the window."""
        return Expr(sliding.apply(statistics.MAX, self, window, options))

    def var(self, window: Length, *, ddof: int = 1, **options: Unpack[WindowOptions]) -> Expr:
        """The variance: the sum of the squared distances from the mean, divided by n - ddof."""
        return Expr(sliding.spread_of(statistics.VAR, self, window, options, ddof))

    def std(self, window: Length, *, ddof: int = 1, **options: Unpack[WindowOptions]) -> Expr:
        """The standard deviation: the square root of `var`."""
        return Expr(sliding.spread_of(statistics.STD, self, window, options, ddof))

    def zscore(self, window: Length, *, ddof: int = 1, **options: Unpack[WindowOptions]) -> Expr:
        """(x - mean) / std over the window. `DivideByZero` if the window is flat."""
        return Expr(sliding.spread_of(statistics.ZSCORE, self, window, options, ddof))

    def quantile(self, window: Length, q: float, **options: Unpack[WindowOptions]) -> Expr:
        """The quantile `q`, from 0 to 1, interpolated linearly between two samples."""
        return Expr(
            sliding.apply(statistics.QUANTILE_OF, self, window, options, sliding.fraction(q))
        )

    def median(self, window: Length, **options: Unpack[WindowOptions]) -> Expr:
        """The quantile 0.5."""
        return self.quantile(window, 0.5, **options)

    def wma(self, window: Length, **options: Unpack[WindowOptions]) -> Expr:
        """The mean with the weights 1, 2 and so on, from the oldest sample to the newest."""
        return Expr(sliding.apply(statistics.WMA, self, window, options))

    def first(self, window: Length, **options: Unpack[WindowOptions]) -> Expr:
        """The oldest sample in the window, which may be a label."""
        return Expr(sliding.apply(statistics.FIRST, self, window, options, kind=self.node.kind))

    def last(self, window: Length, **options: Unpack[WindowOptions]) -> Expr:
        """The newest sample in the window, which may be a label."""
        return Expr(sliding.apply(statistics.LAST, self, window, options, kind=self.node.kind))

    def at_max(self, other: Expr, window: Length, **options: Unpack[WindowOptions]) -> Expr:
        """x, which may be a label, at the sample where `other` is greatest: the latest of equals.

        A sample needs both to be present, so a record whose x is absent cannot be the greatest.
        To let it compete, `fill` x first.
        """
        return Expr(sliding.at_extreme(moments.AT_MAX, self, other, window, options))

    def at_min(self, other: Expr, window: Length, **options: Unpack[WindowOptions]) -> Expr:
        """x at the sample where `other` is least. Ties and absence are as in `at_max`."""
        return Expr(sliding.at_extreme(moments.AT_MIN, self, other, window, options))

    def rank(self, window: Length, **options: Unpack[WindowOptions]) -> Expr:
        """The rank of x among the window's samples, from 1 for the least.

        Equal samples share their mean rank, as in Polars and pandas. A value that is not in the
        window, as under `closed="left"`, falls halfway between two ranks.
        """
        return Expr(sliding.apply(tallies.RANK, self, window, options, self.node))

    def n_unique(self, window: Length, **options: Unpack[WindowOptions]) -> Expr:
        """How many different numbers or labels are in the window."""
        return Expr(sliding.apply(tallies.N_UNIQUE, self, window, options))

    def mode(self, window: Length, **options: Unpack[WindowOptions]) -> Expr:
        """The commonest number or label in the window. Of equally common ones, that seen last."""
        return Expr(sliding.apply(frequencies.MODE, self, window, options, kind=self.node.kind))

    def top(self, window: Length, k: int, **options: Unpack[WindowOptions]) -> Expr:
        """A list of the window's `k` commonest numbers or labels, starting with its `mode`.

        It is shorter if the window has fewer different ones. `k` is at most 128.
        """
        return Expr(frequencies.listed(frequencies.TOP, self, window, k, options))

    def recent(self, window: Length, k: int, **options: Unpack[WindowOptions]) -> Expr:
        """A list of the window's last `k` numbers or labels, newest first.

        It is shorter if the window has fewer samples. `k` is at most 128.
        """
        return Expr(frequencies.listed(frequencies.RECENT, self, window, k, options))

    def skewness(
        self, window: Length, *, bias: bool = False, **options: Unpack[WindowOptions]
    ) -> Expr:
        """The skewness of at least 3 samples. `DivideByZero` if the window is flat.

        It is corrected for bias, as in pandas. `bias=True` gives Polars' default.
        """
        return Expr(sliding.apply(moments.SKEWNESS, self, window, options, flag(bias, "bias")))

    def kurtosis(
        self, window: Length, *, bias: bool = False, **options: Unpack[WindowOptions]
    ) -> Expr:
        """The excess kurtosis of at least 4 samples. `DivideByZero` if the window is flat.

        It is corrected for bias, as in pandas. `bias=True` gives Polars' default.
        """
        return Expr(sliding.apply(moments.KURTOSIS, self, window, options, flag(bias, "bias")))

    def cov(
        self, other: Expr, window: Length, *, ddof: int = 1, **options: Unpack[WindowOptions]
    ) -> Expr:
        """The covariance with `other`, divided by n - ddof. A sample needs both to be present."""
        return Expr(sliding.of_pairs(moments.COV, self, other, window, options, ddof))

    def corr(self, other: Expr, window: Length, **options: Unpack[WindowOptions]) -> Expr:
        """Pearson's correlation with `other`. `DivideByZero` if either is flat."""
        return Expr(sliding.of_pairs(moments.CORR, self, other, window, options))

    def slope(
        self, window: Length, *, per: Duration | None = None, **options: Unpack[WindowOptions]
    ) -> Expr:
        """The slope of the least-squares line.

        Over a count it is the rise for each sample, as in TA-Lib, and over a duration for each
        second. With `per`, it is the rise in that time. `DivideByZero` if all times are equal.
        """
        return Expr(sliding.slope(self, window, per, options))

    def detrend(self, window: Length, **options: Unpack[WindowOptions]) -> Expr:
        """x minus the window's mean."""
        return Expr(sliding.apply(statistics.DETREND, self, window, options, self.node))

    def deviation_band(
        self,
        window: Length,
        k: Expr | float = 2.0,
        *,
        ddof: int = 1,
        **options: Unpack[WindowOptions],
    ) -> Bands:
        """`upper`, `middle` and `lower`: the mean plus k, 0 and -k standard deviations."""
        middle, width = self.mean(window, **options), self.std(window, ddof=ddof, **options) * k
        return Bands(middle + width, middle, middle - width)

    def is_repeat(self, window: Length) -> Expr:
        """Whether an equal label or number is among the n samples before, or in (t - d, t].

        A repeat is a sample too, so a label that keeps coming stays a repeat.
        """
        return Expr(sliding.is_repeat(self, window))

    def integral(
        self, duration: Duration, per: Duration = "1s", **options: Unpack[TimeWeightedOptions]
    ) -> Expr:
        """The area under x over the last `duration`, with time in units of `per`.

        Each sample holds until the next, and the one in force at the window's start counts.
        Before the first sample there is no area. It takes neither `closed` nor `resolution`.
        """
        return Expr(time_weighted.integral(self, duration, per, options))

    def time_weighted_mean(
        self, duration: Duration, **options: Unpack[TimeWeightedOptions]
    ) -> Expr:
        """`integral` divided by the time that it covers or, if that is none, the latest sample."""
        return Expr(time_weighted.mean(self, duration, options))

    # Decaying statistics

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

    def ema_sum(self, window: Length, **options: Unpack[SampleOptions]) -> Expr:
        """The sum of all samples, each weighted ((n - 1) / (n + 1))^age or 2^(-age / window)."""
        return Expr(decay.total(self, window, options))

    def ema_var(
        self, window: Length, *, adjust: bool = True, **options: Unpack[SampleOptions]
    ) -> Expr:
        """The variance with the weights of `ema_sum`, corrected for bias.

        It is pandas' `ewm(span=n, adjust=adjust).var()`. A duration is the half-life.
        """
        return Expr(decay.moment("ema_var", self, self, window, adjust, options))

    def ema_std(
        self, window: Length, *, adjust: bool = True, **options: Unpack[SampleOptions]
    ) -> Expr:
        """The square root of `ema_var`."""
        return Expr(decay.moment("ema_std", self, self, window, adjust, options)).sqrt()

    def ema_cov(
        self, other: Expr, window: Length, *, adjust: bool = True, **options: Unpack[SampleOptions]
    ) -> Expr:
        """The covariance with `other`, weighted and corrected as `ema_var` is."""
        return Expr(decay.moment("ema_cov", self, other, window, adjust, options))

    def ema_corr(
        self, other: Expr, window: Length, *, adjust: bool = True, **options: Unpack[SampleOptions]
    ) -> Expr:
        """The correlation with `other`, weighted as `ema_var` is. `DivideByZero` if one is flat."""
        return Expr(decay.moment("ema_corr", self, other, window, adjust, options))

    # History

    def prev(self, *, where: Expr | None = None) -> Expr:
        """The sample before this one, which may be a label. It is `lag(1)`."""
        return self.lag(1, where=where)

    def lag(self, window: Length, *, where: Expr | None = None) -> Expr:
        """The sample n before this one or, for a duration d, the latest at or before t - d.

        With `where`, it counts back through the earlier samples at which `where` was true.
        """
        return Expr(history.lag(self, window, where))

    def delta(self, window: Length = 1, *, where: Expr | None = None) -> Expr:
        """x minus `lag(window, where=where)`."""
        return self - self.lag(window, where=where)

    def pct_change(self, window: Length = 1, *, where: Expr | None = None) -> Expr:
        """`delta` divided by `lag`: 0.05 for a rise of five percent, as in Polars and pandas."""
        return self.delta(window, where=where) / self.lag(window, where=where)

    def log_return(self, window: Length = 1, *, where: Expr | None = None) -> Expr:
        """The natural logarithm of x divided by `lag(window, where=where)`."""
        return Expr(arithmetic(history.log_ratio, self, self.lag(window, where=where)))

    def time_since(self, per: Duration = "1s", *, where: Expr | None = None) -> Expr:
        """The time since the sample before this one, in units of `per`.

        With `where`, it is the time since the last earlier sample at which `where` was true.
        """
        taken = 1.0 if where is None else pointwise.condition(where, "where")
        return Expr(history.time_since.node(self.node, taken, Span(nanoseconds(per, "per"))))

    def rate(self, per: Duration = "1s") -> Expr:
        """`delta()` divided by `time_since(per)`. `DivideByZero` if the two times are equal."""
        return Expr(keying.as_last_computed(self.delta() / self.time_since(per)))

    def acceleration(self, per: Duration = "1s") -> Expr:
        """The `rate` of the `rate`."""
        return self.rate(per).rate(per)

    def deadband(self, width: Expr | float) -> Expr:
        """Holds a sample, starting with the first, until another is more than `width` away."""
        return Expr(history.deadband_of(self, width))

    # Running results

    def cumcount(self, *, where: Expr | None = None) -> Expr:
        """How many samples there have been so far. They may be labels, or the ticks of an event."""
        return Expr(sampled_where(cumulative.cumcount.node(self.node), where))

    def cumsum(self, *, where: Expr | None = None) -> Expr:
        """The sum of all samples so far, corrected for rounding. An overflow is permanent."""
        return Expr(sampled_where(arithmetic(cumulative.cumsum, self), where))

    def cumprod(self, *, where: Expr | None = None) -> Expr:
        """The product of all samples so far. An overflow is permanent."""
        return Expr(sampled_where(arithmetic(cumulative.cumprod, self), where))

    def cummax(self, *, where: Expr | None = None) -> Expr:
        """The greatest sample so far."""
        return Expr(sampled_where(arithmetic(cumulative.cummax, self), where))

    def cummin(self, *, where: Expr | None = None) -> Expr:
        """The least sample so far."""
        return Expr(sampled_where(arithmetic(cumulative.cummin, self), where))

    def streak(self) -> Expr:
        """How many samples in a row, up to this one, this condition has been true."""
        return Expr(cumulative.streak.node(pointwise.condition(self, "streak")))

    def drawdown(self, *, where: Expr | None = None) -> Expr:
        """How far x is below `cummax(where=where)`. Divide by that for a fraction."""
        return self.cummax(where=where) - self

    # Selection

    def filter(self, condition: Expr) -> Expr:
        """x where a condition or policy is true, and `FilteredOut` where it is false."""
        x, test = scalar_argument(self, "filter"), pointwise.condition(condition, "filter")
        return Expr(selection.keep_if.passing(x, test))

    def when(self, condition: Expr) -> Expr:
        """Ticks x where a condition is true."""
        x, test = scalar_argument(self, "when"), pointwise.condition(condition, "when")
        return Expr(selection.when.passing(x, test))

    def changes(self) -> Expr:
        """Ticks the first sample, and each that differs from the one before."""
        x = scalar_argument(self, "changes")
        return Expr(selection.changes.passing(x, x.kind is LABEL, held="last"))

    def throttle(self, duration: Duration) -> Expr:
        """Ticks the first sample, and each that is at least `duration` after the last tick."""
        x, pause = scalar_argument(self, "throttle"), Span(nanoseconds(duration, "duration"))
        return Expr(selection.throttle.passing(x, pause))

    # Your own functions

    def map(
        self, function: Callable[[Any], Any], *, jit: bool = False, version: str | None = None
    ) -> Expr:
        """`function(x)` for each sample. It must be pure, and give a number, an `Absent` or None.

        None is `Missing`. A function annotated `-> bool` makes a condition. It is called in Python,
        where x may be a label, or compiled with `jit=True`.
        """
        return Expr(udf.call(self, function, (), jit, version))

    def scan(
        self,
        initial: float,
        function: Callable[[float, Any], Any],
        *,
        jit: bool = False,
        version: str | None = None,
    ) -> Expr:
        """`function(state, x)` for each sample, as in `map`. A present result is the next state."""
        return Expr(udf.call(self, function, (initial,), jit, version))

    # Events

    def at(self, event: Expr | ClosingWindow) -> Expr:
        """Ticks x, as last computed, each time that `event` ticks.

        A side source's x also takes a main value, so that later operators step on main records.
        """
        return Expr(events.at(self, event))

    def get(self, field: str) -> Expr:
        """One field of a result that has several, such as a pulse's "peak"."""
        return Expr(events.field_of(self, field))

    # Windows that close

    def session_tumbling(
        self,
        inactivity_gap: Duration,
        max_session: Duration | None = None,
        *,
        where: Expr | None = None,
    ) -> ClosingWindow:
        """Session windows. A session closes when its gap is exceeded, or at `max_session`."""
        return ClosingWindow(summaries.session(self, inactivity_gap, max_session, where))

    def tumbling(
        self,
        size: Length,
        *,
        every: Duration | None = None,
        offset: Duration | None = None,
        tz: TimeZone | None = None,
        empty: bool = False,
        where: Expr | None = None,
    ) -> ClosingWindow:
        """The windows [k * every + offset, k * every + offset + size), counted from the epoch.

        `every` is `size` unless it is given. A window with no sample ticks only if `empty`.
        "1d", "1w", "1mo", "1q", "1y" and their multiples follow the calendar of `tz`, or else the
        graph's, and weeks start on Monday. An int is a count of samples.
        """
        node = summaries.tumbling(self, size, where, empty, every=every, offset=offset, tz=tz)
        return ClosingWindow(node)

    # Detectors

    def cross(self, level: Expr | float) -> Expr:
        """Ticks a `Cross` when x changes side. The first sample only sets the side."""
        return detectors.cross(self, level, True, True)

    def cross_above(self, level: Expr | float) -> Expr:
        """Ticks `Cross.Rising` when x goes from below `level` to at or above it."""
        return detectors.cross(self, level, True, False)

    def cross_under(self, level: Expr | float) -> Expr:
        """Ticks `Cross.Falling` when x goes from at or above `level` to below it."""
        return detectors.cross(self, level, False, True)

    def hysteresis(self, on: Expr | float, off: Expr | float) -> Expr:
        """A switch: ticks `Rising` when off and x >= on, and `Falling` when on and x < off."""
        detectors.check_levels("hysteresis", off=off, on=on)
        return detectors.hysteresis(self, on, off)

    def band(self, low: Expr | float, high: Expr | float) -> Expr:
        """Ticks a `Band` when x enters or leaves [low, high]."""
        detectors.check_levels("band", low=low, high=high)
        return detectors.band(self, low, high)

    def glitch(self, level: Expr | float, min_width: Duration) -> Expr:
        """Ticks a `Pulse` when a pulse ends: `Valid` if it lasted `min_width`, else `Glitch`."""
        return detectors.glitch(self, level, min_width)

    def runt(self, low: Expr | float, high: Expr | float) -> Expr:
        """Ticks a `Pulse` at its end: `Valid` if it went from `low` up to `high`, else `Runt`."""
        detectors.check_levels("runt", low=low, high=high)
        return detectors.runt(self, low, high)

    def pulse_width(self, level: Expr | float, min_width: Duration, max_width: Duration) -> Expr:
        """Ticks a `Pulse`: `TooShort` or `Valid` at its end, or `TooLong` as soon as it is."""
        return Expr(detectors.pulse_width_of(self, level, min_width, max_width))

    def silence(self, duration: Duration) -> Expr:
        """Ticks True, once, when the key has had no sample for longer than `duration`."""
        span = Span(nanoseconds(duration, "The duration of silence"))
        return Expr(detectors.silence.node(self.node, span))

    def held(self, duration: Duration) -> Expr:
        """Ticks True, once, when this condition has been true for longer than `duration`."""
        span = Span(nanoseconds(duration, "The duration of held"))
        return Expr(detectors.held.node(pointwise.condition(self, "held"), span))

    def alarm(self, after: Duration | None = None, clear_after: Duration | None = None) -> Expr:
        """Ticks `Cross.Rising` once this condition has been true for longer than `after`.

        It then ticks `Cross.Falling` once the condition has been false for longer than
        `clear_after`, and can rise again. A duration that is left out, or is 0, means at once.
        """
        return Expr(detectors.alarm_of(self, after, clear_after))


@records_calls
class ClosingWindow(WindowStatistics[Expr]):
    """Sessions, or tumbling windows. As an output each is a `Window`. Its aggregates are events.

    A window of labels has only `count`, `first`, `last` and `n_unique`.
    """

    __slots__ = ()

    def _expression(self, node: Node) -> Expr:
        return Expr(node)

    def so_far(self) -> OpenWindow:
        """The window that is open at each record, with its sample. Its statistics are values.

        With no sample in it, the sum and the count are 0, and the others are `WarmingUp`.
        """
        return OpenWindow(summaries.so_far(self.node))

    def get(self, field: str) -> Expr:
        """One field of each `Window`, such as "reason".

        "start" and "end" are times of the kind that came in. They can only be outputs.
        """
        return Expr(events.field_of(self, field))

    def over(self, *fields: str) -> Expr:
        """Raises a `TypeError`, since a window that closes has a timer, and so the graph's key."""
        return Expr(keying.over(self, fields))

    def reset(self, when: Expression) -> ClosingWindow:
        """The windows, of which the open ones are discarded just before `when` is true or ticks."""
        return ClosingWindow(resets.reset(self, when))


class OpenWindow(WindowStatistics[Expr]):
    """The session or tumbling window that is open. Its statistics have a value on each record."""

    __slots__ = ()

    def _expression(self, node: Node) -> Expr:
        return Expr(node)
