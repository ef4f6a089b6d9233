"""Apache Flink's answers."""

import pytest

import tflo
from tests.tflo_cep import enumeration
from tests.tflo_cep.flink import CASES, unordered
from tests.tflo_cep.letters import CONDITIONS, build_of
from tflo.native.cache import statistics


def wrong(answer, cases=CASES):
    return [case.id for case in cases if unordered(answer(case)) != unordered(case.matches)]


def test_the_enumeration_gives_flinks_answers():
    def answer(case):
        return [found for _, found in enumeration.matches(case.shape, case.events, case.until)]

    assert len(CASES) == 400
    assert wrong(answer) == []


@pytest.mark.parametrize("condition", ["expressions", "closures"])
def test_every_shape_gives_flinks_answer_without_compiling(condition):
    def answer(case):
        graph = tflo.compile(build_of(case.shape, CONDITIONS[condition]))
        rows = [row for e in case.events for row in graph.push({"ts": e.time, "letter": e.letter})]
        return [row.value.positions for row in rows + graph.advance(case.until)]

    first = wrong(answer, CASES[:5])
    compiled = statistics.compiled, statistics.loaded
    assert first + wrong(answer, CASES[5:]) == []
    assert (statistics.compiled, statistics.loaded) == compiled
