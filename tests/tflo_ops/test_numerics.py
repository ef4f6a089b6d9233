"""Inputs on which rolling-window libraries have lost accuracy."""

import json
import math
from pathlib import Path

import pytest

from tests.graphs import ys
from tests.interfaces import INTERFACES
from tflo import Absent

CASES = json.loads((Path(__file__).parents[1] / "cases" / "numerics.json").read_text())


def results(op, window, options, times, xs, interface="list"):
    def build(t):
        t.timestamp("ts", unit="ms")
        return {"y": getattr(t.prop("x"), op)(window, **options)}

    records = [
        {"k": "a", "ts": ts, "x": float(x) if isinstance(x, str) else x, "c": None}
        for ts, x in zip(times, xs, strict=True)
    ]
    return ys(INTERFACES[interface](build, records))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["why"])
def test_known_answer(case):
    found = results(case["op"], case["window"], case["options"], case["ts_ms"], case["x"])
    for i, (result, expected) in enumerate(zip(found, case["expected"], strict=True)):
        if expected == "any":
            assert case["op"] == "mean"
            samples = case["x"][i + 1 - case["window"] : i + 1]
            exact = math.fsum(x / len(samples) for x in samples)
            assert result is Absent.DomainError or result == pytest.approx(exact, rel=1e-9)
        elif isinstance(expected, str):
            assert result is Absent[expected]
        else:
            assert result == pytest.approx(expected, rel=1e-9, abs=0)


def test_a_sum_that_overflows_is_a_domain_error_and_then_recovers():
    found = results("sum", 2, {}, range(5), [1.5e308, 1.5e308, 1.0, 2.0, 3.0])
    assert found == [Absent.WarmingUp, Absent.DomainError, 1.5e308, 3.0, 5.0]


def test_a_variance_that_overflows_is_a_domain_error_and_then_recovers():
    found = results("var", 2, {}, range(5), [1e200, -1e200, 1.0, 3.0, 3.0])
    assert found == [Absent.WarmingUp, Absent.DomainError, Absent.DomainError, 2.0, 0.0]


def test_the_median_of_the_largest_floats_does_not_overflow():
    assert results("median", 2, {}, range(3), [1.5e308, 1.5e308, -1.5e308])[1:] == [1.5e308, 0.0]


@pytest.mark.parametrize("window", [2, "1ms"])
def test_an_ema_survives_the_largest_floats(window):
    xs = [1.5e308, -1.5e308, 1.5e308] + [1.0] * 2000
    assert results("ema", window, {}, range(len(xs)), xs)[-1] == pytest.approx(1.0)


def test_a_large_offset_costs_a_z_score_no_accuracy():
    xs = [0.25, 0.5, 0.125, 0.75, 0.375, 0.5, 0.625]
    shifted = results("zscore", 3, {}, range(7), [x + 1e12 for x in xs])
    assert shifted[2:] == pytest.approx(results("zscore", 3, {}, range(7), xs)[2:], abs=1e-9)
