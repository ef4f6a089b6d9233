"""Conditions and members of enums keep their kind, and extreme numbers their size."""

import math

import pytest

import tflo
from tflo import Absent, Cross


def columns(outputs, xs):
    records = [{"ts": ts, "x": x} for ts, x in enumerate(xs)]

    def build(t):
        t.timestamp("ts", unit="s")
        return outputs(t.prop("x"))

    rows = list(tflo.stream(records).tflo(build))
    return {name: [row[name] for row in rows if row[name] is not None] for name in rows[0]}


def test_windows_of_conditions_and_crossings():
    def outputs(x):
        high, crossing = x > 2, x.cross(2)
        return {
            "high": high.first(2),
            "closed_high": x.tumbling("2s").last().when(high.tumbling("2s").last()),
            "count": crossing.count("3s"),
            "kinds": crossing.n_unique(2),
            "repeat": crossing.is_repeat(2),
            "first": crossing.first(2),
            "lag": crossing.lag(2),
        }

    found, warming = columns(outputs, [1, 3, 4, 1, 5, 6]), Absent.WarmingUp
    assert repr(found.pop("high")) == repr([warming, False, True, True, False, True])
    assert found == {
        "closed_high": [3, 6],
        "count": [1, 2, 2],
        "kinds": [warming, 2, 2],
        "repeat": [False, False, True],
        "first": [warming, Cross.Rising, Cross.Falling],
        "lag": [warming, warming, Cross.Rising],
    }


def test_a_mapped_event_is_not_taken_for_true():
    def build(t):
        t.timestamp("ts", unit="s")
        close = t.prop("x").tumbling("2s").last()
        return close.filter(close.map(lambda x: x > 2))

    with pytest.raises(TypeError, match="-> bool"):
        tflo.compile(build)


def test_a_step_that_overflows_does_not_spoil_a_result_that_fits():
    def outputs(x):
        return {"log": x.log_return(), "share": x.scale((-1e308, 1e308), (0, 1))}

    found = columns(outputs, [1e-200, 1e200, 1e-200, 0.0, 1e308, -1e308, -1e-200])
    jump, invalid = pytest.approx(400 * math.log(10)), Absent.DomainError
    fall, last = pytest.approx(-400 * math.log(10)), pytest.approx(-508 * math.log(10))
    assert found["log"][1:] == [jump, fall, invalid, Absent.DivideByZero, invalid, last]
    assert found["share"] == [0.5, 0.5, 0.5, 0.5, 1, 0, 0.5]
