"""`execute` on a routed diamond of trivial nodes, against calling the same functions by hand."""

from collections.abc import Callable
from typing import Any

import pytest

from benchmarks.race import Race
from tflo.reactor import ComputationGraphBuilder, ReactorSpec, node, registry

DIAMOND = {
    "decide": {"inputs": ["x", "y"], "routes": {"Go": ["left", "right"], "Stop": "audit"}},
    "left": {"next": "merge"},
    "right": {"next": "merge"},
    "merge": {},
    "audit": {},
}


def decide(x: float, y: float) -> tuple[str, float]:
    return ("Go", x) if x > y else ("Stop", y)


def left(value: float) -> float:
    return value + 1


def right(value: float) -> float:
    return value * 2


def merge(first: float, second: float) -> float:
    return first + second


def audit(value: float) -> float:
    return value


@pytest.mark.headline
def test_execute_routed_diamond(race: Race, scaled: Callable[[int], int]) -> None:
    spec = ReactorSpec("numbers", ("x", "y"))
    with (
        registry.isolated(),
        ComputationGraphBuilder("diamond", reactor=spec, graph=DIAMOND) as builder,
    ):
        for function in (decide, left, right, merge, audit):
            node(function)
    caches = [{"x": float(index % 10), "y": 0.5} for index in range(scaled(100_000))]

    def executed() -> dict[str, Any]:
        values = []
        for cache in caches:
            values.append(builder.execute(cache))  # noqa: PERF401
        return {"value": values}

    def by_hand() -> dict[str, Any]:
        values = []
        for cache in caches:
            tag, value = decide(cache["x"], cache["y"])
            values.append(merge(left(value), right(value)) if tag == "Go" else audit(value))
        return {"value": values}

    race(executed, {"calls by hand": by_hand}, rows=len(caches), target=0.4)
