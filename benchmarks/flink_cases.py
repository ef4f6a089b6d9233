"""Runs the first n of the cases that Flink answered: `python -m benchmarks.flink_cases n`."""

import json
import sys
from pathlib import Path
from typing import Any

import tflo
from tflo_cep import Pattern

CASES = Path(__file__).parent.parent / "tests" / "cases" / "flink_cep.jsonl"


def pattern_of(case: dict[str, Any], t: tflo.Builder) -> Pattern:
    t.timestamp("ts", unit="ms")
    pattern, letter = Pattern(case["id"]), t.field("letter")
    for step in case["steps"]:
        limit = {"within": f"{step['within']}ms"} if step.get("within") else {}
        add = getattr(pattern, step["link"])
        pattern = add(letter.is_in(list(step["is"])), name=step["name"], **limit)
        if "times" in step:
            pattern = pattern.times(*step["times"])
        if step.get("consecutive"):
            pattern = pattern.consecutive()
        if step.get("optional"):
            pattern = pattern.optional()
    pattern = pattern.after_match(case["after_match"])
    return pattern.within(f"{case['within']}ms") if case["within"] else pattern


def check(case: dict[str, Any]) -> None:
    graph = tflo.compile(lambda t: pattern_of(case, t))
    rows = [
        row for ts, letter in case["events"] for row in graph.push({"ts": ts, "letter": letter})
    ]
    found = [row.value.positions for row in rows + graph.advance(case["until"])]
    ours, theirs = (sorted(sorted(m.items()) for m in side) for side in (found, case["matches"]))
    assert ours == theirs, f"{case['id']} differs from Flink's answer"


if __name__ == "__main__":
    for text in CASES.read_text(encoding="utf-8").splitlines()[: int(sys.argv[1])]:
        check(json.loads(text))
