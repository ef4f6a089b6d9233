"""Durations as values and as times, float32 times, and categories of Arrow's view types."""

from datetime import timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tflo
import tflo.polars
from tests.frames import LIBRARIES, columns_of, make_frame

SECOND = timedelta(seconds=1)
each_library = pytest.mark.parametrize("library", LIBRARIES)


def summing(t):
    t.timestamp("ts", unit="s")
    return t.prop("x").sum("100ms")


def closing(t):
    t.timestamp("ts", unit="s")
    return t.prop("x").tumbling("10s").sum()


def total(t):
    return t.prop("x").cumsum()


@each_library
@pytest.mark.parametrize(("unit", "per_second"), [("ms", 10**3), ("ns", 10**9)])
def test_a_duration_is_a_number_of_seconds(library, unit, per_second):
    counts = [1501, None, -7, 2**53 + 3]
    frame = make_frame(library, x=pa.array(counts, pa.duration(unit)))
    graph = tflo.compile(lambda t: t.prop("x"))
    seconds = [count and count / per_second for count in counts]
    assert columns_of(graph.run(frame))["value"] == seconds
    pushed = [graph.push({"x": np.timedelta64(count, unit)})[0].value for count in counts]
    assert [value or None for value in pushed] == seconds


@each_library
def test_elapsed_time_is_a_time(library):
    graph, live = tflo.compile(closing, key="k"), tflo.compile(closing, key="k")
    ts = pa.array([SECOND, 9 * SECOND, 12 * SECOND])
    result = columns_of(graph.run(make_frame(library, k=["a"] * 3, ts=ts, x=[1, 2, 4])))
    assert (result["ts"], result["value"]) == ([10 * SECOND], [3])
    live.restore(graph.snapshot())
    assert live.push({"k": "a", "ts": 15 * SECOND, "x": 8}) == []
    assert live.advance(pd.Timedelta("25s")) == [("a", 20 * SECOND, 12)]


def test_a_lazy_frame_of_elapsed_times_gives_elapsed_times():
    frame = pl.LazyFrame({"k": "a", "ts": [SECOND, 11 * SECOND], "x": 1.0})
    assert frame.tflo(closing, key="k").collect().row(0) == ("a", 10 * SECOND, 1.0)


@each_library
def test_a_float32_time_is_the_decimal_that_it_stands_for(library):
    ts = np.array([0.1, 0.2, 0.3, 0.4, 0.6, 0.7], np.float32)
    graph, pushed = tflo.compile(summing), tflo.compile(summing)
    assert columns_of(graph.run(make_frame(library, ts=ts, x=[1] * 6)))["value"] == [1] * 6
    assert [pushed.push({"ts": one, "x": 1})[0].value for one in ts] == [1] * 6


@each_library
@pytest.mark.parametrize("name", ["ts", "k"])
def test_a_float32_too_large_to_be_exact_is_no_time_and_no_key(library, name):
    columns = {"ts": np.ones(2), "k": np.ones(2), "x": np.ones(2)}
    columns[name] = np.array([1, 1777622401], np.float32)
    graph = tflo.compile(summing, key="k")
    with pytest.raises(tflo.FieldError, match=r"position 1, .*rounded"):
        graph.run(make_frame(library, **columns))
    with pytest.raises(tflo.FieldError, match="rounded"):
        graph.push({name: values[1] for name, values in columns.items()})


@pytest.mark.parametrize("kind", [pa.string_view(), pa.binary_view()], ids=str)
def test_a_slice_of_categories_that_are_views(kind):
    names = pa.array(["a", "b", "a name of over twelve bytes", "d", "e"]).cast(kind)
    keys = pa.DictionaryArray.from_arrays([0, 1, 2, None, 2, 3, 4], names)
    frame = pa.table({"k": keys, "ts": [0, 0, 1, 2, 3, 11, 12], "x": [1.0] * 7})
    graph = tflo.compile(total, key="k")
    assert graph.run(frame[2:5])["value"].to_pylist() == [1, None, 2]
    assert graph.stats.keys == 1
    graph = tflo.compile(closing, key="k")
    graph.run(frame[2:5])
    assert columns_of(graph.run(frame[5:])) == {"k": [names[2].as_py()], "ts": [10], "value": [2]}
