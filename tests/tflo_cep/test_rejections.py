"""A pattern forgets a rejected record, and holds records that their sender cannot change."""

import random
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import tflo
from tests.memory_checks import checked_memory  # noqa: F401
from tests.tflo.engine.test_rejected_records import inverse, survive
from tests.tflo_cep.letters import as_either, pattern_of, spelled
from tests.tflo_cep.test_definition import random_shape
from tflo_cep import Pattern


def matched(rows):
    """Positions differ where a buffered record is rejected, so a match is told by its ids."""
    values = ((key, ts, value["match"]) for key, ts, value in rows)
    return [(key, ts, [one.id for one in match.all()]) for key, ts, match in values if match]


@pytest.mark.parametrize("policy", [{}, {"policy": tflo.OutOfOrderPolicy.Buffer("3ms")}], ids=str)
def test_random_patterns_go_on_as_if_it_had_not_come(policy):
    draw, matches = random.Random(0), 0
    for _ in range(300):
        shape = random_shape(draw)

        def build(t, shape=shape):
            t.timestamp("ts", unit="ms")
            pattern = pattern_of(shape, t.field("letter"), as_either)
            return {"match": pattern, "ok": t.prop("ok").map(inverse)}

        letters = draw.choices("abc", k=14)
        ok = [*(int(draw.random() > 0.25) for _ in letters[1:]), 1]
        records = spelled(letters, ok=ok, id=range(14))
        rows, errors = survive(tflo.compile(build, key="k", **policy), records)
        good = [one for one in records if one["ok"]]
        expected, _ = survive(tflo.compile(build, key="k", **policy), good)
        assert (matched(rows), len(errors)) == (matched(expected), ok.count(0)), shape
        matches += len(matched(rows))
    assert matches > 1000


def test_a_record_on_whose_second_match_emit_raises_gives_none_of_its_matches():
    pattern = Pattern("p").when(lambda e: e.letter == "a").then(lambda e: e.letter == "b")
    graph = tflo.compile(lambda t: pattern.emit(lambda m: 6 / (m.first().x - m.last().x)))
    rows, errors = survive(graph, spelled("aabb", x=[3, 2, 2, 0]))
    assert ([value for _, _, value in rows], [e.position for e in errors]) == ([2, 3], [2])


def test_a_match_of_a_timer_on_which_emit_raises_is_skipped():
    def build(t):
        t.timestamp("ts", unit="ms")
        lapse = Pattern("p").when(True).not_then(False).within("5ms")
        return lapse.emit(lambda match: 6 / match.first().x)

    rows, errors = survive(tflo.compile(build), spelled("aaaa", [0, 1, 2, 50], x=[1, 0, 2, 3]))
    assert (rows, [e.position for e in errors]) == ([(None, 5, 6), (None, 7, 3)], [None])


@dataclass
class Box:
    value: int


HOLDERS = {
    "dict": (lambda: {0: 0}, lambda holder: holder),
    "list": (lambda: [[0]], lambda holder: holder[0]),
    "array": (lambda: np.zeros(1), lambda holder: holder),
    "tuple": (lambda: (bytearray(1),), lambda holder: holder[0]),
    "dataclass": (lambda: Box([0]), lambda holder: holder.value),
}


@pytest.mark.parametrize("policy", [{}, {"policy": tflo.OutOfOrderPolicy.Buffer("9s")}], ids=str)
@pytest.mark.parametrize("how", ["dict", "object", "frame"])
@pytest.mark.parametrize(("make", "cell"), HOLDERS.values(), ids=HOLDERS)
def test_a_sender_may_change_a_nested_value_afterwards(make, cell, how, policy):
    rise = Pattern("p").when(True).next(lambda e, m: cell(e.value)[0] > cell(m.last().value)[0])

    def build(t):
        t.timestamp(lambda e: cell(e.value)[0], unit="s")
        return rise.emit(lambda match: [int(cell(one.value)[0]) for one in match.all()])

    graph, holder, found = tflo.compile(build, **policy), make(), []
    for value in (1, 2, 3):
        cell(holder)[0] = value
        if how == "frame":
            found += graph.run(pd.DataFrame([{"value": holder}], dtype=object))["value"].tolist()
        else:
            found += [
                row.value
                for row in graph.push(Box(holder) if how == "object" else {"value": holder})
            ]
    assert found + [row.value for row in graph.flush()] == [[1, 2], [2, 3]]
