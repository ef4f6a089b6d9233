"""Describing a graph: what build may return, what it needs, and what is left out."""

import pytest

import tflo
from tests.frames import columns_of, make_frame
from tests.graphs import recent_sum, record, summing
from tflo import Absent
from tflo.native.cache import statistics


def last(build, records):
    return list(tflo.stream(records).tflo(build))[-1]


@pytest.mark.parametrize(
    ("wrap", "expected", "names"),
    [
        (lambda a, _: a, 3.0, ["value"]),
        (lambda a, _: (a,), (3.0,), ["value_0"]),
        (lambda a, b: (a, b), (3.0, 2.0), ["value_0", "value_1"]),
        (lambda a, b: {"z": a, "a": b}, {"z": 3.0, "a": 2.0}, ["z", "a"]),
    ],
)
def test_results_have_the_shape_that_build_returned(wrap, expected, names):
    def build(t):
        return wrap(t.prop("x").sum(2), t.prop("x"))

    assert repr(last(build, [{"x": 1}, {"x": 2}])) == repr(expected)
    assert list(columns_of(tflo.compile(build).run(make_frame("arrow", x=[1, 2])))) == names


def test_a_graph_without_key_or_duration_needs_neither_key_nor_time():
    (row,) = tflo.compile(lambda t: t.prop("x").sum(2)).push({"x": 1})
    assert isinstance(row, tflo.Row)
    assert (row.key, row.ts, row.value) == (None, None, Absent.WarmingUp)


def test_build_is_called_once():
    calls = []

    def build(t):
        calls.append(t)
        return recent_sum(t)

    graph = tflo.compile(build, key="k")
    graph.push(record())
    graph.run(make_frame("polars", k=["a"], ts=[1], x=[1]))
    assert isinstance(graph, tflo.Graph)
    assert len(calls) == 1


def test_an_unused_expression_is_neither_compiled_nor_read():
    def build(t):
        t.prop("not in the record").median(5).ema("1s")
        return recent_sum(t)

    last(recent_sum, [record()])
    before = statistics.compiled
    assert last(build, [record()]) == {"y": 1.0}
    assert statistics.compiled == before


def test_equal_subexpressions_are_one_node():
    def shared(t):
        total = t.prop("x").sum(2)
        return total * total

    records = [{"x": 1}, {"x": 2}]
    assert last(shared, records) == 9.0
    before = statistics.compiled
    assert last(lambda t: t.prop("x").sum(2) * t.prop("x").sum(2), records) == 9.0
    assert statistics.compiled == before


def test_other_window_lengths_compile_nothing():
    records = [record(ts=ts) for ts in range(100)]
    last(recent_sum, records)
    before = statistics.compiled
    assert [last(summing(f"{n}ms"), records)["y"] for n in range(1, 30)] == list(range(1, 30))
    assert statistics.compiled == before


@pytest.mark.parametrize("returned", [None, 3.0, "x", (), {}, {"y": None}], ids=repr)
def test_build_must_return_expressions(returned):
    with pytest.raises((TypeError, ValueError), match=r"expression|output"):
        tflo.compile(lambda _: returned)


def test_a_duration_needs_a_timestamp():
    with pytest.raises(ValueError, match="timestamp"):
        tflo.compile(lambda t: t.prop("x").sum("1s"))


@pytest.mark.parametrize(
    "option", [{"threads": 0}, {"threads": "2"}, {"policy": "ignore"}, {"key": 3}, {"on_late": 3}]
)
def test_a_bad_option_of_compile_is_named(option):
    with pytest.raises((TypeError, ValueError), match=next(iter(option))):
        tflo.compile(recent_sum, **option)


@pytest.mark.parametrize("error", ["FieldError", "OutOfOrderError", "GraphStateError"])
def test_errors_share_a_base_class(error):
    assert issubclass(getattr(tflo, error), tflo.TfloError)


def test_a_state_error_is_a_runtime_error():
    assert issubclass(tflo.GraphStateError, RuntimeError)
