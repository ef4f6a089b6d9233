"""The operator table. An operator that has a row here gets every generic check.

Nothing here imports pytest or a frame library, so benchmarks and docs can read it too.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple

from hypothesis import strategies as st

from tests import brute_force as exact


class Form(NamedTuple):
    """The choices that change the compiled code. All other parameters are data."""

    window: str
    left: bool = False
    where: bool = False

    def __str__(self):
        return self.window + "-left" * self.left + "-where" * self.where


COUNT, DURATION = Form("count"), Form("duration")
FORMS = [
    Form(window, left, where)
    for window in ("count", "duration")
    for left in (False, True)
    for where in (False, True)
]


@dataclass(frozen=True)
class Operator:
    """One row of the table.

    ``parameters(form)`` is a strategy for the keyword arguments of ``build(t, ...)`` and of
    ``define(records, ...)``. The rivals are ``polars(column, window, by)``, which gives an
    expression, and ``pandas(series, window)``, for a series indexed by time. ``example`` has a
    value for each parameter, other than the window, that has no default.
    """

    name: str
    build: Callable
    parameters: Callable
    define: Callable
    polars: Callable | None = None
    pandas: Callable | None = None
    forms: tuple[Form, ...] = tuple(FORMS)
    example: dict = field(default_factory=dict)


def durations(most):
    return st.integers(1, most).map(lambda n: timedelta(milliseconds=n))


def windowed(**own):
    """The parameters that every window takes, and the operator's own."""

    @st.composite
    def parameters(draw, form):
        counted = form.window == "count"
        window = draw(st.integers(1, 9) if counted else durations(20))
        optional = {"min_samples": st.integers(0, window if counted else 4), "warmup": durations(9)}
        if not counted and not form.left:
            optional["closed"] = st.just("both")
        chosen = draw(st.fixed_dictionaries(own, optional=optional))
        if form.left:
            chosen["closed"] = "left"
        if counted and "ddof" in chosen:
            window = max(window, chosen["ddof"] + 1)
        return {"window": window, "where": form.where, **chosen}

    return parameters


def decaying(form):
    """The parameters of an EMA, which has no edge to close."""
    return windowed()(form).map(lambda drawn: {k: v for k, v in drawn.items() if k != "closed"})


def method(name, **fixed):
    """Build ``x.name(window, ...)``, where ``where=True`` stands for the condition c > 0."""

    def build(t, window, where=False, **options):
        if where:
            options["where"] = t.prop("c") > 0
        return getattr(t.prop("x"), name)(window, **options, **fixed)

    return build


def polars_rolling(name, **options):
    def rival(x, window, by):
        if isinstance(window, int):
            return getattr(x, f"rolling_{name}")(window_size=window, **options)
        return getattr(x, f"rolling_{name}_by")(by, window_size=window, **options)

    return rival


def pandas_rolling(name, **options):
    return lambda x, window: getattr(x.rolling(window), name)(**options)


def rolling(name, define, **own):
    """The row of a statistic that Polars and pandas know by the same name."""
    return Operator(
        name, method(name), windowed(**own), define, polars_rolling(name), pandas_rolling(name)
    )


def none(**_):
    return 0


def above_ddof(ddof=1):
    return ddof + 1


DDOF = st.integers(0, 2)
Q = st.sampled_from([0.0, 0.1, 0.25, 0.5, 0.9, 1.0]) | st.floats(0, 1)
UNCLOSED = tuple(form for form in FORMS if not form.left)

OPERATORS = [
    rolling("sum", exact.sliding(exact.total, none)),
    rolling("mean", exact.sliding(exact.mean)),
    rolling("min", exact.sliding(exact.minimum)),
    rolling("max", exact.sliding(exact.maximum)),
    rolling("var", exact.sliding(exact.variance, above_ddof), ddof=DDOF),
    rolling("std", exact.sliding(exact.deviation, above_ddof), ddof=DDOF),
    rolling("median", exact.sliding(exact.quantile)),
    Operator(
        "count",
        method("count"),
        windowed(),
        exact.sliding(exact.count, none),
        pandas=pandas_rolling("count"),
    ),
    Operator(
        "quantile",
        method("quantile"),
        windowed(q=Q),
        exact.sliding(exact.quantile),
        polars_rolling("quantile", quantile=0.9, interpolation="linear"),
        pandas_rolling("quantile", q=0.9),
        example={"q": 0.9},
    ),
    Operator(
        "zscore",
        method("zscore"),
        windowed(ddof=DDOF),
        exact.sliding(exact.zscore, above_ddof, reads_x=True),
        pandas=lambda x, window: (x - x.rolling(window).mean()) / x.rolling(window).std(),
    ),
    Operator("ema", method("ema"), decaying, exact.ema, forms=UNCLOSED),
    Operator(
        "ema_recursive",
        method("ema", adjust=False),
        decaying,
        lambda records, **parameters: exact.ema(records, adjust=False, **parameters),
        polars=lambda x, window, by: x.ewm_mean_by(by, half_life=window),
        forms=(DURATION, Form("duration", where=True)),
    ),
]
BY_NAME = {operator.name: operator for operator in OPERATORS}
