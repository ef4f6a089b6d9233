"""`map` and `scan`, beyond the table's checks: results that are no plain float, and errors."""

import math

import numpy as np
import polars as pl
import pytest

import tflo
from tflo import Absent

both_ways = pytest.mark.parametrize("jit", [False, True])


def results(describe, xs):
    return list(tflo.stream([{"x": x} for x in xs]).tflo(lambda t: describe(t.prop("x"))))


def varied(x):
    if x == 0:
        return None
    return Absent.FilteredOut if x == 1 else math.inf if x == 2 else math.nan if x == 3 else 7


def is_even(x) -> bool:
    return x % 2 == 0


@both_ways
def test_what_a_function_gives_becomes_a_value(jit):
    assert results(lambda x: x.map(varied, jit=jit), [0, 1, 2, 3, 4, math.inf]) == [
        Absent.Missing,
        Absent.FilteredOut,
        Absent.DomainError,
        Absent.DomainError,
        7.0,
        Absent.DomainError,
    ]


@both_ways
def test_a_function_that_is_annotated_bool_is_a_condition(jit):
    assert results(lambda x: x.filter(x.map(is_even, jit=jit)), [1, 2]) == [Absent.FilteredOut, 2]


@both_ways
def test_functions_of_libraries_are_told_apart(jit):
    for function in (math.sin, np.cos):
        assert results(lambda x, f=function: x.map(f, jit=jit), [1]) == [pytest.approx(function(1))]


@both_ways
def test_an_absent_result_leaves_the_state_of_a_scan(jit):
    def add(total, x):
        return total + x if x > 0 else None

    assert results(lambda x: x.scan(10, add, jit=jit), [1, -1, 2]) == [11, Absent.Missing, 13]


def test_a_label_reaches_a_python_function_as_itself():
    rows = tflo.stream([{"s": "four"}, {"s": None}]).tflo(lambda t: t.field("s").map(len))
    assert list(rows) == [4, Absent.Missing]


def test_a_function_is_called_when_a_timer_fires():
    def build(t):
        t.timestamp("ts", unit="s")
        return t.prop("x").tumbling("2s").sum().map(lambda total: -total)

    frame = pl.DataFrame({"ts": range(4), "x": [1.0, 2, 3, 4]})
    assert tflo.compile(build).run(frame, flush=True)["value"].to_list() == [-3, -7]


@pytest.mark.parametrize(
    ("function", "error"), [(lambda x: 1 / x, ZeroDivisionError), (lambda x: x or "no", TypeError)]
)
def test_an_error_names_the_record_and_stops_the_graph(function, error):
    graph = tflo.compile(lambda t: t.prop("x").map(function))
    with pytest.raises(error) as raised:
        graph.run(pl.DataFrame({"x": [1.0, 2.0, 0.0]}))
    assert "position 2" in raised.value.__notes__[0]
    assert graph.is_broken


def test_the_fingerprint_covers_the_function_and_the_start_but_not_jit():
    def of(describe):
        return tflo.compile(lambda t: describe(t.prop("x"))).fingerprint()

    assert of(lambda x: x.map(varied)) == of(lambda x: x.map(varied, jit=True))
    assert of(lambda x: x.map(varied)) != of(lambda x: x.map(is_even))
    assert of(lambda x: x.scan(0, max, version="1")) != of(lambda x: x.scan(1, max, version="1"))


@pytest.mark.parametrize(
    ("describe", "message"),
    [
        (lambda t, x: x.map(3), "needs a function"),
        (lambda t, x: x.map(lambda v: open(v), jit=True), "cannot be compiled"),  # noqa: PLW0108, PTH123, SIM115
        (lambda t, x: x.scan((0, 0), max), "one number"),
        (lambda t, x: x.scan(None, max), "one number"),
        (lambda t, x: x.clip(2, 1), "low <= high"),
        (lambda t, x: x.scale((1, 1), (0, 1)), "different ends"),
        (lambda t, x: x.scale(1, (0, 1)), "must be a pair"),
        (lambda t, x: x.deadband(-1), "negative"),
        (lambda t, x: x.lag(0), "at least 1"),
        (lambda t, x: x.filter(x), "needs a condition"),
        (lambda t, x: x.choose(1, 2), "needs a condition"),
        (lambda t, x: (x > 0).choose("a", x), "cannot mix a label"),
        (lambda t, x: x.corr(t.field("s"), 3), "needs a number"),
        (lambda t, x: t.field("s").rank(3), "needs a number"),
        (lambda t, x: t.field("s").tumbling("1s").mean(), "needs a number"),
        (lambda t, x: t.field("s").tumbling("1s"), "must return an expression"),
        (lambda t, x: x.glitch(1, "1s").prev(), "Read a field"),
        (lambda t, x: x.ema_var(3, closed="left"), "no option 'closed'"),
    ],
)
def test_a_call_that_makes_no_sense_is_refused_when_the_graph_is_built(describe, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tflo.compile(lambda t: describe(t, t.prop("x")))


def test_an_id_that_a_function_of_a_label_returns_is_never_rounded():
    graph = tflo.compile(lambda t: t.field("x").map(int))
    with pytest.raises(ValueError, match="return a float"):
        graph.push({"x": 2**53 + 1})
    assert [graph.push({"x": n})[0].value for n in (2**60, 10**30)] == [2**60, 1e30]
    assert results(lambda x: x.map(lambda v: 3 ** int(v)), [39]) == [float(3**39)]
