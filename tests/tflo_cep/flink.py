"""400 patterns and inputs, with the matches that Apache Flink 2.2.1 found."""

import json
from pathlib import Path
from typing import NamedTuple

from tests.tflo_cep.enumeration import Event, Shape, Step


class Case(NamedTuple):
    id: str
    shape: Shape
    events: list[Event]
    until: int
    matches: list[dict[str, list[int]]]


def step_of(step):
    return Step(
        step["link"],
        step["is"],
        times=tuple(step.get("times", (1, 1))),
        consecutive=step.get("consecutive", False),
        optional=step.get("optional", False),
    )


def case_of(line):
    case = json.loads(line)
    shape = Shape(tuple(map(step_of, case["steps"])), case["within"], case["after_match"])
    events = [Event(position, *event) for position, event in enumerate(case["events"])]
    return Case(case["id"], shape, events, case["until"], case["matches"])


def unordered(matches):
    return sorted(sorted(positions.items()) for positions in matches)


FILE = Path(__file__).parents[1] / "cases" / "flink_cep.jsonl"
CASES = [case_of(line) for line in FILE.read_text().splitlines()]
