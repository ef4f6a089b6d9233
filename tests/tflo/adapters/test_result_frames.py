"""What comes out of ``run``: the library, names, types, nulls and index."""

import copy
import math

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tflo
import tflo.pandas
import tflo.polars
from tests.frames import FRAME_TYPES, LIBRARIES, columns_of, make_frame
from tests.graphs import recent_sum

each_library = pytest.mark.parametrize("library", LIBRARIES)


def alarm(t):
    t.timestamp("ts", unit="ms")
    total = t.prop("x").sum(2)
    return {"total": total, "high": total > 4}


def readings(library):
    return make_frame(
        library, x=[1, 2, None, 4, math.inf], unused=[0] * 5, ts=[1, 2, 3, 4, 5], k=["a"] * 5
    )


def run(frame, build=alarm, **options):
    return tflo.compile(build, key="k").run(frame, **options)


@each_library
def test_key_and_time_come_first_in_a_frame_of_the_same_library(library):
    result = run(readings(library))
    assert type(result) is FRAME_TYPES[library]
    assert list(columns_of(result).items()) == [
        ("k", ["a"] * 5),
        ("ts", [1, 2, 3, 4, 5]),
        ("total", [None, 3.0, None, 6.0, None]),
        ("high", [None, False, None, True, None]),
    ]


@each_library
def test_reasons_name_each_absence(library):
    columns = columns_of(run(readings(library), reasons=True))
    reasons = ["WarmingUp", None, "Missing", None, "DomainError"]
    assert set(columns) == {"k", "ts", "total", "total_absent", "high", "high_absent"}
    assert columns["total_absent"] == columns["high_absent"] == reasons


TYPES = {
    "polars": (lambda frame, name: frame.schema[name], pl.Float64, pl.Boolean),
    "arrow": (lambda frame, name: frame[name].type, pa.float64(), pa.bool_()),
    "pandas": (lambda frame, name: frame[name].dtype, np.float64, pd.BooleanDtype()),
    "numpy": (lambda frame, name: frame[name].dtype, np.float64, np.float64),
}


@each_library
@pytest.mark.parametrize("rows", [0, 1, 3])
def test_column_types_do_not_depend_on_the_rows(library, rows):
    type_of, number, boolean = TYPES[library]
    frame = make_frame(library, k=["a"] * rows, ts=[0] * rows, x=[1] * rows)
    result = run(frame)
    assert (type_of(result, "total"), type_of(result, "high")) == (number, boolean)
    assert type_of(result, "k") == type_of(frame, "k")
    assert type_of(result, "ts") == type_of(frame, "ts")


@each_library
def test_empty_input_gives_every_column_and_no_rows(library):
    result = run(make_frame(library, k=[], ts=[], x=[]), reasons=True)
    names = ["k", "ts", "total", "total_absent", "high", "high_absent"]
    assert columns_of(result) == {name: [] for name in names}


@each_library
def test_the_input_is_not_written_to(library):
    def build(t):
        return {"y": t.prop("x")}

    frame = readings(library)
    before = copy.deepcopy(columns_of(frame))
    assert columns_of(run(frame, build))["y"] == [1.0, 2.0, None, 4.0, None]
    run(frame, reasons=True)
    assert columns_of(frame) == before


@each_library
def test_a_later_call_does_not_change_an_earlier_result(library):
    graph = tflo.compile(recent_sum, key="k")
    frame = make_frame(library, k=["a", "a"], ts=[0, 0], x=[1, 2])
    first, second = graph.run(frame), graph.run(frame)
    del graph
    assert (columns_of(first)["y"], columns_of(second)["y"]) == ([1.0, 3.0], [4.0, 6.0])


def test_writing_to_a_pandas_result_leaves_the_input_alone():
    frame = readings("pandas")
    result = run(frame)
    result.loc[0, ["ts", "total"]] = [99, 99.0]
    pd.testing.assert_frame_equal(frame, readings("pandas"))


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([4, 3, 2, 1, 0]),
        pd.Index(["p", "p", "q", "q", "p"], name="repeats"),
        pd.date_range("2024-01-01", periods=5, tz="Europe/Oslo"),
        pd.MultiIndex.from_arrays([[1, 1, 2, 2, 2], list("abcde")], names=["n", "s"]),
    ],
    ids=["reversed", "repeats", "dates", "multi"],
)
def test_a_pandas_index_is_kept(index):
    result = run(readings("pandas").set_axis(index), reasons=True)
    pd.testing.assert_index_equal(result.index, index)
    assert columns_of(result) == columns_of(run(readings("pandas"), reasons=True))


@pytest.mark.parametrize("library", ["polars", "pandas"])
def test_the_accessor_starts_afresh_each_time(library):
    frame = readings(library)
    expected = columns_of(run(frame, flush=True))
    assert columns_of(frame.tflo(alarm, key="k")) == expected
    assert columns_of(frame.tflo(alarm, key="k")) == expected


@pytest.mark.parametrize("name", ["k", "ts"])
def test_an_output_cannot_silently_replace_the_key_or_time(name):
    with pytest.raises(ValueError, match=name):
        run(readings("polars"), lambda t: {name: recent_sum(t)["y"]})


@pytest.mark.parametrize("not_a_frame", [None, 3, "readings.csv"])
def test_something_else_than_a_frame_is_a_type_error(not_a_frame):
    with pytest.raises(TypeError, match=r"(?i)frame"):
        run(not_a_frame)
