import copy
import dataclasses
import pickle

import polars as pl
import pytest

import tflo
from tflo.adapters.record_errors import locate
from tflo.errors import FieldError, OutOfOrderError


def place(error):
    return error.position, error.field, error.key


def build(t):
    t.timestamp("ts", unit="s")
    return t.prop("x").sma(2)


def feed_records(graph, records):
    for record in records:
        graph.push(record)


def feed_frame(graph, records):
    graph.run(pl.DataFrame(records))


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda error: pickle.loads(pickle.dumps(error))]
)
def test_a_copy_of_an_error_keeps_its_place(duplicate):
    error = duplicate(FieldError("Bad.", position=0, field="x", key=("a", 1)))
    assert (str(error), place(error)) == ("Bad.", (0, "x", ("a", 1)))
    assert place(duplicate(FieldError("Bad."))) == (None, None, None)


@pytest.mark.parametrize("feed", [feed_records, feed_frame])
def test_a_late_record_is_located(feed):
    records = [{"ts": ts, "id": "a", "x": 1.0} for ts in (1, 5, 2)]
    with pytest.raises(OutOfOrderError) as caught:
        feed(tflo.compile(build, key="id"), records)
    assert place(caught.value) == (2, "ts", "a")


@pytest.mark.parametrize("feed", [feed_records, feed_frame])
@pytest.mark.parametrize("record", [{"ts": 1, "x": "high"}, {"ts": 1}])
def test_a_bad_field_is_located(feed, record):
    with pytest.raises(FieldError) as caught:
        feed(tflo.compile(build), [record])
    assert place(caught.value) == (0, "x", None)


@pytest.mark.parametrize("feed", [feed_records, feed_frame])
def test_the_error_of_a_users_function_is_located(feed):
    graph = tflo.compile(lambda t: t.prop(lambda record: 1 / record["x"]))
    with pytest.raises(ZeroDivisionError) as caught:
        feed(graph, [{"x": 1}, {"x": 0}])
    assert place(caught.value) == (1, None, None)


def test_locating_keeps_what_an_exception_has_or_refuses():
    @dataclasses.dataclass(frozen=True)
    class FrozenError(Exception):
        pass

    own = ValueError()
    own.key = "mine"
    assert place(locate(own, position=3, key="a")) == (3, None, "mine")
    assert not hasattr(locate(FrozenError(), position=3), "position")


def fails(record):
    return 1 / record["x"] > 0


@pytest.mark.parametrize(
    "failing", [lambda t: t.prop(fails), lambda t: t.field(fails), lambda t: t.test(fails), build]
)
def test_the_errors_of_readers_and_of_on_late_have_the_key(failing):
    graph = tflo.compile(failing, key="k", policy=tflo.OutOfOrderPolicy.Drop, on_late=fails)
    with pytest.raises(ZeroDivisionError) as caught:
        feed_records(graph, [{"k": "a", "ts": n, "x": n} for n in (1, 0)])
    assert place(caught.value) == (1, None, "a")
