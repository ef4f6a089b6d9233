"""The operator table. An operator that has a row here gets every generic check.

Nothing here imports pytest or a frame library, so benchmarks and docs can read it too.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import NamedTuple

from hypothesis import strategies as st

from tests import brute_force as exact
from tests import brute_force_events as history
from tflo import Cross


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


def ms(n):
    return timedelta(milliseconds=n)


def durations(most):
    return st.integers(1, most).map(ms)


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


@dataclass(frozen=True)
class Event:
    """A row for a detector, or for a window that closes.

    ``parameters`` is a strategy for the keyword arguments of ``build(t, ...)`` and of
    ``define(records, end, ...)``. ``example(n)`` gives some whose durations are about n ms.
    """

    name: str
    build: Callable
    parameters: st.SearchStrategy
    define: Callable
    example: Callable


@dataclass(frozen=True)
class Aggregate:
    """A row for what can be read from every window that closes: ``read(window, ...)``."""

    name: str
    read: Callable
    define: Callable
    parameters: dict = field(default_factory=dict)
    example: dict = field(default_factory=dict)


def detector(name, define, parameters, example):
    def build(t, **chosen):
        return getattr(t.prop("x"), name)(*chosen.values())

    return Event(name, build, parameters, define, example)


def named(**strategies):
    """Keyword arguments in the order given, so that they can also be passed by position."""
    return st.tuples(*strategies.values()).map(lambda got: dict(zip(strategies, got, strict=True)))


def ordered(strategy, *names):
    """Two distinct values, the smaller under the first name."""
    pairs = st.lists(strategy, min_size=2, max_size=2, unique=True).map(sorted)
    return pairs.map(lambda pair: dict(zip(names, pair, strict=True)))


def joined(*strategies):
    return st.tuples(*strategies).map(lambda parts: {k: v for p in parts for k, v in p.items()})


# Levels are values that the streams hold, so that samples land exactly on them.
LEVELS = st.sampled_from([0.0, 0.1, 1.0, 2.5, 7.3, 1e9 + 1])
LEVEL, LIMITS = named(level=LEVELS), ordered(LEVELS, "low", "high")

DETECTORS = [
    detector("cross", history.cross, LEVEL, lambda _: {"level": 1.0}),
    detector(
        "cross_above", partial(history.cross, only=Cross.Rising), LEVEL, lambda _: {"level": 0.0}
    ),
    detector(
        "cross_under", partial(history.cross, only=Cross.Falling), LEVEL, lambda _: {"level": 2.5}
    ),
    Event(
        "cross_of_field",
        lambda t: t.prop("x").cross(t.prop("c")),
        named(),
        history.cross_of_field,
        lambda _: {},
    ),
    Event(
        "hysteresis",
        lambda t, on, off: t.prop("x").hysteresis(on=on, off=off),
        ordered(LEVELS, "off", "on"),
        history.hysteresis,
        lambda _: {"on": 7.3, "off": 0.1},
    ),
    detector(
        "glitch",
        history.glitch,
        named(level=LEVELS, min_width=durations(6)),
        lambda n: {"level": 1.0, "min_width": ms(n // 3)},
    ),
    detector("runt", history.runt, LIMITS, lambda _: {"low": 0.1, "high": 7.3}),
    detector(
        "pulse_width",
        history.pulse_width,
        joined(LEVEL, ordered(durations(6), "min_width", "max_width")),
        lambda n: {"level": 1.0, "min_width": ms(n // 3), "max_width": ms(n)},
    ),
    detector("band", history.band, LIMITS, lambda _: {"low": 0.0, "high": 2.5}),
    detector(
        "silence", history.silence, named(duration=durations(6)), lambda n: {"duration": ms(n)}
    ),
    Event(
        "held",
        lambda t, level, duration: (t.prop("x") >= level).held(duration),
        named(level=LEVELS, duration=durations(6)),
        history.held,
        lambda n: {"level": 0.0, "duration": ms(n // 2)},
    ),
]


def session(name, parameters, example, where=False):
    def build(t, **chosen):
        return method("session_tumbling")(t, chosen.pop("inactivity_gap"), where, **chosen)

    return Event(name, build, parameters, partial(history.sessions, where=where), example)


def tumbling(name, hop=1.0, where=False, empty=False):
    """``hop`` is the example's step as a share of its size: below 1 overlaps, above leaves gaps."""

    def build(t, size, **chosen):
        return method("tumbling")(t, size, where, empty=empty, **chosen)

    def example(n):
        return {"size": ms(n), "offset": ms(1)} | ({} if hop == 1 else {"every": ms(int(n * hop))})

    names = ("every", "size") if hop < 1 else ("size", "every")
    sizes = named(size=durations(12)) if hop == 1 else ordered(durations(12), *names)
    parameters = joined(sizes, st.fixed_dictionaries({}, optional={"offset": durations(15)}))
    define = partial(history.tumbling, where=where, empty=empty)
    return Event(name, build, parameters, define, example)


GAP = named(inactivity_gap=durations(6))
CLOSING_WINDOWS = [
    session("session", GAP, lambda n: {"inactivity_gap": ms(n)}),
    session("session_where", GAP, lambda n: {"inactivity_gap": ms(n)}, where=True),
    session(
        "capped_session",
        joined(GAP, named(max_session=durations(12))),
        lambda n: {"inactivity_gap": ms(n // 2), "max_session": ms(n)},
    ),
    tumbling("tumbling"),
    tumbling("tumbling_empty", empty=True),
    tumbling("skipping", hop=1.5),
    tumbling("skipping_empty", hop=1.5, empty=True),
    tumbling("hopping", hop=0.7),
    tumbling("hopping_empty_where", hop=0.7, where=True, empty=True),
]


def aggregate(name, *definition, example=None, **parameters):
    def read(window, **chosen):
        return getattr(window, name)(**chosen)

    return Aggregate(name, read, history.aggregate(*definition), parameters, example or {})


AGGREGATES = [
    Aggregate("window", lambda window: window, history.summary),
    aggregate("sum", exact.total, none),
    aggregate("mean", exact.mean),
    aggregate("count", exact.count, none),
    aggregate("min", exact.minimum),
    aggregate("max", exact.maximum),
    aggregate("var", exact.variance, above_ddof, ddof=DDOF),
    aggregate("std", exact.deviation, above_ddof, ddof=DDOF),
    aggregate("median", exact.quantile),
    aggregate("quantile", exact.quantile, q=Q, example={"q": 0.9}),
    aggregate("first", history.first),
    aggregate("last", history.last),
]
