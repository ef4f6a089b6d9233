"""Every row of the operator table gives Python's rows under Node."""

import math

import pytest

from tests.operator_table import SECTIONS
from tests.table_cases import seeded_stream
from tests.tflo.export.hosts import Code, in_node, in_python, pushes
from tests.tflo.export.jobs import CASES, TABLE

INEXACT = {
    *("acos", "asin", "atan", "atan2", "cos", "sin", "tan", "cosh", "sinh", "tanh"),
    *("exp", "expm1", "log", "log10", "log1p", "log2", "log_return", "pow"),
}
"""The operators that call `log`, `exp` and the like, whose last bit each host rounds its way."""
FUNCTIONS = {
    "square": Code("(x) => x * x"),
    "halve_and_add": Code("(state, x) => state / 2 + x"),
    "above_one": Code("({ x }) => x > 1"),
    "cel": Code("({ x }) => x > 1"),
}


def differences(ours, theirs, is_exact):
    if isinstance(ours, float) and isinstance(theirs, float):
        if is_exact:
            return ours.hex() != theirs.hex()
        return not math.isclose(ours, theirs, rel_tol=1e-14)
    if isinstance(ours, dict) and isinstance(theirs, dict) and list(ours) == list(theirs):
        return any(differences(ours[name], theirs[name], is_exact) for name in ours)
    return ours != theirs


def test_the_graphs_have_the_whole_table():
    exported = {
        row.name for case in CASES for row in getattr(case, "operators", None) or case.events
    }
    assert {row.name for rows in SECTIONS.values() for row in rows} - exported == {"rego"}


@pytest.mark.parametrize("name", TABLE)
def test_rows_are_pythons(name, exported):
    records = [r | {"ts": r["ts"] + 1_700_000_000_000} for r in seeded_stream(600)]
    calls = [*pushes(records[:350]), ("reload",), *pushes(records[350:])]
    calls[200:200] = [("peek", records[200]), ("advance", records[200]["ts"])]
    calls += [("flush",)]

    def rows(results):
        each = (result if isinstance(result, list) else [result] for result in results if result)
        return [row for rows in each for row in rows]

    expected = rows(in_python(TABLE[name], calls))
    actual = rows(in_node(exported(name), calls, functions=FUNCTIONS))
    assert [row | {"value": 0} for row in actual] == [row | {"value": 0} for row in expected]
    assert len(expected) > 100
    wrong = {
        output: (value, theirs["value"][output])
        for ours, theirs in zip(actual, expected, strict=True)
        for output, value in ours["value"].items()
        if differences(value, theirs["value"][output], output not in INEXACT)
    }
    assert wrong == {}
