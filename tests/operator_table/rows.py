"""The kinds of row in the operator table, and strategies for their parameters."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple

from hypothesis import strategies as st


class Form(NamedTuple):
    """The choices that change the compiled code. All other parameters are data."""

    window: str
    left: bool = False
    where: bool = False

    def __str__(self):
        return self.window + "-left" * self.left + "-where" * self.where


COUNT, DURATION, PLAIN = Form("count"), Form("duration"), Form("plain")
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
    value for each parameter, other than the window, that has no default. ``grouped`` says that
    the pandas rival also takes the groups of a series, and ``stateful`` that keys matter.
    With ``closing``, a statistic is also read
    from sessions and tumbling windows.
    """

    name: str
    build: Callable
    parameters: Callable
    define: Callable
    polars: Callable | None = None
    pandas: Callable | None = None
    forms: tuple[Form, ...] = tuple(FORMS)
    example: dict = field(default_factory=dict)
    grouped: bool = True
    stateful: bool = True
    closing: "Aggregate | None" = None

    def has_rival(self, library, form):
        rival = getattr(self, library)
        return rival is not None and not (form == DURATION and hasattr(rival, "needs_count"))


def ms(n):
    return timedelta(milliseconds=n)


def durations(most):
    return st.integers(1, most).map(ms)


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
    """A row for what can be read from every window that closes: ``read(t, window, ...)``."""

    name: str
    read: Callable
    define: Callable
    parameters: dict = field(default_factory=dict)
    example: dict = field(default_factory=dict)


def named(**strategies):
    """Keyword arguments in the order given, so that they can also be passed by position."""
    return st.tuples(*strategies.values()).map(lambda got: dict(zip(strategies, got, strict=True)))


def ordered(strategy, *names):
    """Two distinct values, the smaller under the first name."""
    pairs = st.lists(strategy, min_size=2, max_size=2, unique=True).map(sorted)
    return pairs.map(lambda pair: dict(zip(names, pair, strict=True)))


def joined(*strategies):
    return st.tuples(*strategies).map(lambda parts: {k: v for p in parts for k, v in p.items()})


def method(name, paired=False, **fixed):
    """Build ``x.name(window, ...)``, where ``where=True`` stands for the condition c > 0.

    The other side of a pair is x * x.
    """

    def build(t, window, where=False, **options):
        if where:
            options["where"] = t.prop("c") > 0
        x = t.prop("x")
        return getattr(x, name)(*[x * x] * paired, window, **options, **fixed)

    return build
