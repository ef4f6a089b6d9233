"""Column types that lose digits on a careless way through floats or Python objects."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tflo
from tests.frames import columns_of

LIBRARIES = {
    "polars": pl.from_arrow,
    "pyarrow": lambda table: table,
    "pandas": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
}


@pytest.fixture(params=LIBRARIES)
def frame(request):
    return lambda **columns: LIBRARIES[request.param](pa.table(columns))


def label(t):
    return t.field("c")


def test_long_decimal_keys_stay_distinct(frame):
    keys = pa.array([Decimal(17 * 10**17 + n) for n in range(3)], pa.decimal128(38, 0))
    graph = tflo.compile(lambda t: t.prop("x").sum(9, min_samples=1), key="k")
    assert columns_of(graph.run(frame(k=keys, x=[1, 2, 4])))["value"] == [1, 2, 4]
    assert graph.push({"k": keys[1].as_py(), "x": 8})[0].value == 10


def test_decimals_are_rounded_as_python_rounds_them(frame):
    prices = [Decimal(cents) / 100 for cents in range(1000)]
    result = tflo.compile(lambda t: t.prop("x")).run(frame(x=[*prices, None]))
    assert columns_of(result)["value"] == [*map(float, prices), None]


@pytest.mark.parametrize("large", [2**60 + 1, 2**63 + 1])
def test_large_int_labels_come_out_whole(frame, large):
    result = tflo.compile(label).run(frame(c=pa.array([large, None], pa.uint64())))
    assert columns_of(result)["value"] == [large, None]


def test_an_empty_label_column_keeps_its_type():
    full = pl.DataFrame({"c": [1]})
    assert tflo.compile(label).run(full.clear()).schema == tflo.compile(label).run(full).schema


def test_labels_of_mixed_types_are_text_in_arrow():
    graph = tflo.compile(lambda t: t.field("c").fill("none"))
    assert graph.run(pa.table({"c": [1, None]}))["value"].to_pylist() == ["1", "none"]


def test_a_function_sees_the_nanoseconds_of_a_polars_time():
    def build(t):
        t.timestamp(lambda e: [e.ts].pop())
        return t.prop("x").sum("10ns")

    frame = pl.DataFrame({"ts": pl.Series([1, 2, 900]).cast(pl.Datetime("ns")), "x": 1})
    assert tflo.compile(build).run(frame)["value"].to_list() == [1, 2, 1]


def test_columns_that_are_not_read_may_be_anything():
    graph = tflo.compile(lambda t: t.prop("x"))
    assert graph.run(pd.DataFrame([[1, 2, 3]], columns=["x", "a", "a"]))["value"].tolist() == [1]
    assert graph.run({"x": np.ones(1), "e": np.ones((1, 3))})["value"].tolist() == [1]
    assert graph.push(np.array([(2.0,)], [("x", "f8")])[0])[0].value == 2


@pytest.mark.parametrize("read", [lambda e: e.a + e.b, lambda e: e["a"] + e["b"]])
def test_a_function_reads_dicts_and_frames_alike(read):
    graph = tflo.compile(lambda t: t.prop(read))
    assert graph.push({"a": 1, "b": 2})[0].value == 3
    for feed, data in [(graph.push, {"a": 1}), (graph.run, pl.DataFrame({"a": [1]}))]:
        with pytest.raises(tflo.FieldError, match=r"position 1 has no field 'b'"):
            feed(data)
