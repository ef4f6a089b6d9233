"""A graph never goes on from half a state: a failed call changes nothing, or ends the graph."""

import numpy as np
import pytest

import tflo
from tests.frames import LIBRARIES, frame_of
from tests.graphs import recent_sum, record, summing, ys
from tflo import OutOfOrderPolicy


def counters(graph):
    return graph.stats.records, graph.stats.late, graph.stats.keys


@pytest.fixture
def graph():
    graph = tflo.compile(recent_sum, key="k")
    graph.push(record("a", 100, 1.0))
    return graph


def assert_untouched(graph):
    assert counters(graph) == (1, 0, 1)
    assert ys(graph.push(record("a", 100, 2.0))) == [3.0]
    assert ys(graph.push(record("new", 0, 5.0))) == [5.0]
    assert counters(graph) == (3, 0, 2)


@pytest.mark.parametrize(
    ("bad", "error"),
    [
        (record("a", 99), tflo.OutOfOrderError),
        (record("new", None), tflo.OutOfOrderError),
        (record("a", 99_000, "warm"), tflo.FieldError),
        (record("new", 99_000, "warm"), tflo.FieldError),
        (record("new", "soon"), tflo.FieldError),
        ({"k": "new", "ts": 99_000}, tflo.FieldError),
    ],
)
def test_a_failed_push_changes_nothing(graph, bad, error):
    with pytest.raises(error):
        graph.push(bad)
    assert_untouched(graph)


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_run_that_fails_on_order_changes_nothing(graph, library):
    records = [record("a", 50_000), record("new", 50_000), record("a", 49_999)]
    with pytest.raises(tflo.OutOfOrderError):
        graph.run(frame_of(library, records))
    assert_untouched(graph)


@pytest.mark.parametrize(
    ("column", "value", "error"),
    [("ts", 0, tflo.OutOfOrderError), ("x", "warm", tflo.FieldError), ("k", 0.5, tflo.FieldError)],
)
def test_a_long_run_that_fails_on_its_last_row_changes_nothing(graph, column, value, error):
    rows = 300_000
    frame = {
        "k": np.array(["a", "new", "b"] * (rows // 3), object),
        "ts": np.arange(rows) + 100,
        "x": np.ones(rows, object),
    }
    frame[column][-1] = value
    with pytest.raises(error):
        graph.run(frame)
    assert_untouched(graph)


def test_a_failed_run_without_a_key_changes_nothing():
    graph = tflo.compile(recent_sum)
    graph.push(record(ts=100))
    with pytest.raises(tflo.OutOfOrderError):
        graph.run(frame_of("polars", [record(ts=50_000), record(ts=200)]))
    assert ys(graph.push(record(ts=100))) == [2.0]


@pytest.mark.parametrize(
    "end", [lambda g: g.flush(), lambda g: g.run(frame_of("arrow", [record(ts=100)]), flush=True)]
)
def test_input_after_flush_is_an_error(graph, end):
    end(graph)
    with pytest.raises(tflo.GraphStateError, match="flush"):
        graph.push(record(ts=200))
    with pytest.raises(tflo.GraphStateError, match="flush"):
        graph.run(frame_of("polars", [record(ts=200)]))
    with pytest.raises(tflo.GraphStateError, match="flush"):
        list(tflo.stream([record(ts=200)]).through(graph))


def test_flush_gives_no_rows_when_every_output_is_a_value(graph):
    assert graph.flush() == []


def test_an_error_in_a_callable_reaches_the_caller_and_leaves_no_half_state():
    graph = tflo.compile(summing(x=lambda r: 1 / r["x"]), key="k")
    graph.push(record(ts=0))
    with pytest.raises(ZeroDivisionError):
        graph.push(record(ts=50_000, x=0))
    assert outcome(graph, record(ts=1)) in ([2.0], "refused")


def test_an_error_in_on_late_reaches_the_caller_and_leaves_no_half_state():
    def complain(_):
        raise LookupError("no dead-letter queue")

    graph = tflo.compile(recent_sum, key="k", policy=OutOfOrderPolicy.Drop, on_late=complain)
    with pytest.raises(LookupError, match="dead-letter"):
        graph.run(frame_of("polars", [record(ts=5), record(ts=1), record(ts=6)]))
    assert outcome(graph, record(ts=7)) in ([1.0], "refused")


def outcome(graph, next_record):
    try:
        return ys(graph.push(next_record))
    except tflo.GraphStateError:
        return "refused"


def test_graphs_of_one_build_share_no_state(graph):
    assert ys(tflo.compile(recent_sum, key="k").push(record("a", 0, 7.0))) == [7.0]
    assert_untouched(graph)
