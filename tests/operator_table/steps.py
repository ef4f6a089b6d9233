"""The rows of operators that take none of a window's options.

A definition here is a function of a key's samples so far, the present one last, as (time, x) pairs.
"""

import math
import operator
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

from hypothesis import strategies as st

from tests import brute_force as exact
from tests.brute_force import Exact, milliseconds, read
from tests.operator_table.rows import PLAIN, Operator, durations, ms, named
from tflo import Absent

WARMING = Absent.WarmingUp


def as_result(value):
    if isinstance(value, Absent | bool | Exact | None):
        return value
    return Exact(Fraction(value)) if abs(value) < 2**1024 else Absent.DomainError


def step(name, define, polars=None, pandas=None, build=None, event=False, **parameters):
    """Each parameter is a pair of a strategy and an example. The rivals take the examples."""
    strategies = named(**{key: strategy for key, (strategy, _) in parameters.items()})
    example = {key: value for key, (_, value) in parameters.items()}

    def rows(records, **chosen):
        def answer(_now, _x, _earlier, samples):
            return as_result(define(samples, **chosen))

        every = exact.each_record(records, answer)
        return [row for row in every if not event or isinstance(row[1], Exact)]

    def method(x, **chosen):
        return getattr(x, name)(*chosen.values())

    return Operator(
        name,
        lambda t, **chosen: (build or method)(t.prop("x"), **chosen),
        lambda form: strategies,
        rows,
        polars and (lambda x, window, by: polars(x)),
        pandas and (lambda x, window: pandas(x)),
        (PLAIN,),
        example,
    )


def pointwise(name, function, polars=None, **rest):
    def define(samples, **chosen):
        try:
            return function(float(samples[-1][1]), **chosen)
        except (ValueError, OverflowError):
            return Absent.DomainError

    row = step(name, define, polars or (lambda x: getattr(x, name)()), **rest)
    return replace(row, stateful=False)


def inverse(name, rival):
    """The row of an inverse function, whose input is scaled so that most of it is in the domain."""
    return pointwise(
        name,
        lambda x: getattr(math, name)(x / 128),
        lambda x: getattr(x / 128, rival)(),
        build=lambda x: getattr(x / 128, name)(),
    )


def infix(name, sign):
    def build(x, by):
        return sign(x, by)

    return pointwise(
        name,
        lambda x, by: sign(x, by) if by else Absent.DivideByZero,
        lambda x: sign(x, 0.75),
        build=build,
        by=(st.sampled_from([0.75, 0.1, -3.0, 0.0]), 0.75),
    )


def angle(x, other):
    return math.atan2(x, other)


def polars_atan2(x):
    import polars as pl

    return pl.arctan2(x, pl.lit(0.5))


def of_records(name, build, define, polars=None, pandas=None, **parameters):
    """A row whose definition also sees the records at which x is absent."""

    def rows(records, **chosen):
        seen = [(record["ts"], read(record["x"])) for record in records]
        return [(ts, as_result(define(seen[: n + 1], **chosen))) for n, (ts, _) in enumerate(seen)]

    row = step(name, None, polars, pandas, build, **parameters)
    return replace(row, define=rows, stateful=name == "forward_fill")


def lag(samples, window=1):
    if isinstance(window, int):
        old = samples[:-window]
    else:
        old = [s for s in samples if s[0] <= samples[-1][0] - milliseconds(window)]
    return old[-1][1] if old else WARMING


def chosen_by_c(name, define, reads_x=False, **parameters):
    """The row of an operator with `where=`, from `define(now, x, earlier, samples)`."""

    def rows(records, **chosen):
        def answer(*seen):
            return as_result(define(*seen, **chosen))

        return exact.each_record(records, answer, where=True, reads_x=reads_x)

    def build(t, **chosen):
        return getattr(t.prop("x"), name)(*chosen.values(), where=t.prop("c") > 0)

    return replace(step(f"{name}_where", None, **parameters), build=build, define=rows)


def lag_where(now, x, earlier, _samples, window=1):
    return lag([*earlier, (now, x)], window)


def delta_where(now, x, earlier, _samples, window):
    return against_lag(lambda x, before: x - before)([*earlier, (now, x)], window)


def running_where(fold, empty=WARMING):
    return lambda _now, _x, _earlier, samples: running(fold)(samples) if samples else empty


def against_lag(compare):
    def define(samples, window):
        before = lag(samples, window)
        return before if before is WARMING else compare(samples[-1][1], before)

    return define


def ratio(a, b):
    return a / b if b else Absent.DivideByZero


def log_ratio(x, before):
    if not before or x / before <= 0:
        return Absent.DomainError if before else Absent.DivideByZero
    return Fraction(exact.DIGITS.ln(exact.to_decimal(x / before)))


def time_since(samples, per):
    return Fraction(samples[-1][0] - samples[-2][0], milliseconds(per)) if samples[1:] else WARMING


def rate(samples, per):
    if len(samples) < 2:
        return WARMING
    return ratio(samples[-1][1] - samples[-2][1], time_since(samples, per))


def acceleration(samples, per):
    rates = [(pair[1][0], rate(pair, per)) for pair in pairwise(samples)]
    if not rates or isinstance(rates[-1][1], Absent):
        return rate(samples, per)
    known = [one for one in rates if not isinstance(one[1], Absent)]
    result = rate(known, per)
    if result is WARMING:
        return result
    return exact.rounded(result, [r / time_since(known, per) for _, r in known[-2:]])


def deadband(samples, width):
    held = samples[0][1]
    for _, x in samples:
        held = x if abs(float(x - held)) > width else held
    return held


def is_repeat(samples, window):
    now, x = samples[-1]
    return x in exact.in_window(now, [], samples[:-1], window, "right")


def throttle(samples, duration):
    passed = 0
    for n, (ts, _) in enumerate(samples):
        passed = n if ts - samples[passed][0] >= milliseconds(duration) else passed
    return samples[-1][1] if passed == len(samples) - 1 else None


def changes(samples):
    return samples[-1][1] if lag(samples) != samples[-1][1] else None


def running(fold):
    return lambda samples: fold([x for _, x in samples])


def product(xs):
    return math.prod(map(float, xs))


def halving(xs):
    return exact.rounded(sum(x / 2**age for age, x in enumerate(reversed([1, *xs]))), [1, *xs])


def forward_fill(seen, limit):
    now, x = seen[-1]
    is_count = isinstance(limit, int)
    near = (
        seen[-limit - 1 :] if is_count else [s for s in seen if now - s[0] <= milliseconds(limit)]
    )
    return next((old for _, old in reversed(near) if not isinstance(old, Absent)), x)


def square(x):
    return x * x


def halve_and_add(state, x):
    return state / 2 + x


# A lag of 1 is `prev`, which is other code, so it has a row of its own.
LAG = (st.integers(2, 6), 5)
SPAN = (durations(9), ms(4))
PER = (st.sampled_from([ms(1), ms(1000)]), ms(1000))


def with_duration(row, name):
    """The same operator as a row, whose one parameter is a duration."""
    (parameter,) = row.example
    strategy = named(**{parameter: SPAN[0]})
    changed = {"parameters": lambda form: strategy, "example": {parameter: SPAN[1]}}
    return replace(row, name=name, polars=None, pandas=None, **changed)


HISTORY = [
    step("prev", lag, lambda x: x.shift(), lambda x: x.shift()),
    LAG_ROW := step("lag", lag, lambda x: x.shift(5), lambda x: x.shift(5), window=LAG),
    with_duration(LAG_ROW, "lag_duration"),
    step(
        "delta",
        against_lag(lambda x, b: x - b),
        lambda x: x.diff(5),
        lambda x: x.diff(5),
        window=LAG,
    ),
    step(
        "pct_change",
        against_lag(lambda x, b: ratio(x - b, b)),
        lambda x: x.pct_change(5),
        lambda x: x.pct_change(5),
        window=LAG,
    ),
    step("log_return", against_lag(log_ratio), lambda x: (x / x.shift(5)).log(), window=LAG),
    step("time_since", time_since, per=PER),
    step("rate", rate, per=PER),
    step("acceleration", acceleration, per=PER),
    step("deadband", deadband, width=(st.sampled_from([0.0, 0.9, 5.0]), 2.0)),
    REPEAT := step("is_repeat", is_repeat, window=(st.integers(1, 6), 3)),
    with_duration(REPEAT, "is_repeat_duration"),
]
RUNNING = [
    step("cumcount", len, lambda x: x.cum_count()),
    step(
        "streak",
        running(lambda xs: len(xs) - max((n + 1 for n, x in enumerate(xs) if x <= 0), default=0)),
        build=lambda x: (x > 0).streak(),
    ),
    step("cumsum", running(exact.total), lambda x: x.cum_sum(), lambda x: x.cumsum()),
    step(
        "cumprod",
        running(lambda xs: product(min(max(x, -2), Fraction(1.0001)) for x in xs)),
        lambda x: x.clip(-2, 1.0001).cum_prod(),
        build=lambda x: x.clip(-2, 1.0001).cumprod(),
    ),
    step("cummax", running(max), lambda x: x.cum_max(), lambda x: x.cummax()),
    step("cummin", running(min), lambda x: x.cum_min(), lambda x: x.cummin()),
    step("drawdown", running(lambda xs: max(xs) - xs[-1]), lambda x: x.cum_max() - x),
]
CONDITIONAL = [
    chosen_by_c("prev", lag_where),
    LAG_WHERE := chosen_by_c("lag", lag_where, window=LAG),
    with_duration(LAG_WHERE, "lag_duration_where"),
    chosen_by_c("delta", delta_where, reads_x=True, window=LAG),
    chosen_by_c("cumcount", running_where(len, 0)),
    chosen_by_c("cumsum", running_where(exact.total, 0)),
    chosen_by_c("cummax", running_where(max)),
]
"""Rows with `where=`, which read the field c too."""
POINTWISE = [
    *(
        pointwise(name, getattr(math, name))
        for name in ("sqrt", "log", "log10", "exp", "floor", "ceil")
    ),
    pointwise("log2", math.log2, lambda x: x.log(2)),
    *(pointwise(name, getattr(math, name)) for name in ("log1p", "sin", "cos", "tan")),
    inverse("asin", "arcsin"),
    inverse("acos", "arccos"),
    pointwise("atan", math.atan, lambda x: x.arctan()),
    pointwise(
        "atan2",
        angle,
        polars_atan2,
        other=(st.sampled_from([-2.0, 0.0, 0.5]), 0.5),
    ),
    pointwise("sign", lambda x: (x > 0) - (x < 0)),
    infix("modulo", operator.mod),
    infix("floor_divide", operator.floordiv),
    pointwise("abs", abs),
    pointwise(
        "round",
        lambda x, decimals: round(x * 10**decimals) / 10**decimals,
        lambda x: x.round(1),
        decimals=(st.integers(0, 3), 1),
    ),
    pointwise(
        "clip",
        lambda x, low, high: sorted([low, x, high])[1],
        lambda x: x.clip(0.1, 21),
        low=(st.sampled_from([-3.0, 0.1]), 0.1),
        high=(st.sampled_from([0.1, 7.3]), 21.0),
    ),
    pointwise(
        "scale",
        lambda x: exact.rounded(32 + Fraction(x) * 9 / 5, [32]),
        lambda x: 32 + x * 1.8,
        build=lambda x: x.scale((0, 100), (32, 212)),
    ),
    step(
        "choose",
        lambda samples: lag(samples) if samples[-1][1] > 1 else 0,
        build=lambda x: (x > 1).choose(x.prev(), 0),
    ),
    step(
        "is_in",
        lambda samples: samples[-1][1] > 1,
        build=lambda x: (x > 1).choose("high", "low").is_in(["high", "higher"]),
    ),
]
SELECTION = [
    step(
        "filter",
        lambda samples: samples[-1][1] if samples[-1][1] > 1 else Absent.FilteredOut,
        build=lambda x: x.filter(x > 1),
    ),
    step(
        "when",
        lambda samples: samples[-1][1] if samples[-1][1] > 1 else None,
        build=lambda x: x.when(x > 1),
        event=True,
    ),
    step("changes", changes, event=True),
    step("throttle", throttle, event=True, duration=SPAN),
]
FUNCTIONS = [
    step("map", lambda samples: samples[-1][1] ** 2, build=lambda x: x.map(square)),
    step("map_jit", lambda samples: samples[-1][1] ** 2, build=lambda x: x.map(square, jit=True)),
    step("scan", running(halving), build=lambda x: x.scan(1, halve_and_add)),
    step("scan_jit", running(halving), build=lambda x: x.scan(1, halve_and_add, jit=True)),
]
ABSENCE = [
    of_records(
        "is_absent", None, lambda seen: isinstance(seen[-1][1], Absent), lambda x: x.is_null()
    ),
    of_records(
        "fill",
        None,
        lambda seen, value: value if isinstance(seen[-1][1], Absent) else seen[-1][1],
        lambda x: x.fill_null(0.5),
        value=(st.just(0.5), 0.5),
    ),
    FILL := of_records(
        "forward_fill",
        None,
        forward_fill,
        lambda x: x.forward_fill(2),
        lambda x: x.ffill(limit=2),
        limit=(st.integers(1, 3), 2),
    ),
    with_duration(FILL, "forward_fill_duration"),
]
FAMILIES = {
    "History": HISTORY,
    "Running results": RUNNING,
    "Pointwise": POINTWISE,
    "Selection": SELECTION,
    "Your own functions": FUNCTIONS,
    "Absence": ABSENCE,
}
