"""Fields that are no plain column: nested ones, a pandas index, and columns under two labels."""

from types import SimpleNamespace

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import tflo
import tflo.pandas
import tflo.polars
from tests.frames import columns_of
from tflo import Absent

EVENTS = [
    {"at": {"s": ts}, "dev": {"id": key}, "k": x and {"bar": {"c": x}}}
    for ts, key, x in [(0, "a", 1.0), (1, "b", 2.0), (2, "a", None), (3, "a", 4.0)]
]
TABLE = pa.Table.from_pylist(EVENTS)
NESTED = {
    "polars": lambda: pl.from_arrow(TABLE),
    "arrow": lambda: pa.concat_tables([TABLE[:1], TABLE[1:]]),
    "pandas": lambda: pd.DataFrame(EVENTS),
    "arrow-backed": lambda: TABLE.to_pandas(types_mapper=pd.ArrowDtype),
    "lists": TABLE.to_pydict,
    "structured": lambda: {
        "at": np.array([(0,), (1,), (2,), (3,)], [("s", "i8")]),
        "dev": np.array([("a",), ("b",), ("a",), ("a",)], [("id", "U1")]),
        "k": np.array([(1,), (2,), (np.nan,), (4,)], [("bar.c", "f8")]),
    },
    "lazy": lambda: pl.from_arrow(TABLE).lazy(),
    "dataset": lambda: ds.dataset(TABLE),
    "duckdb": lambda: duckdb.from_arrow(TABLE),
}


def summing(time, name):
    def build(t):
        t.timestamp(time, unit="s")
        return t.prop(name).sum("1h")

    return build


def nested_graph(name="k.bar.c"):
    return tflo.compile(summing("at.s", name), key="dev.id")


def as_object(record):
    if not isinstance(record, dict):
        return record
    return SimpleNamespace(**{name: as_object(value) for name, value in record.items()})


@pytest.mark.parametrize("make", NESTED.values(), ids=NESTED)
def test_a_history_of_structs_goes_on_with_nested_events(make):
    graph, live = nested_graph(), nested_graph()
    result = columns_of(graph.run(make()))
    assert result == {"dev.id": list("abaa"), "at.s": [0, 1, 2, 3], "value": [1, 2, None, 5]}
    live.restore(graph.snapshot())
    assert live.push(EVENTS[-1]) == [("a", 3, 9.0)]
    with pytest.raises(tflo.FieldError, match=r"no field 'k.bar.z'. Did you mean 'k.bar.c'"):
        nested_graph("k.bar.z").run(make())


@pytest.mark.parametrize("make", [dict, as_object])
def test_nested_records(make):
    graph, records = nested_graph(), list(map(make, EVENTS))
    rows = tflo.stream(records).through(graph)
    assert [row.value for row in rows] == [1, 2, Absent.Missing, 5]
    assert graph.peek(records[-1]) == ("a", 3, 9.0)
    assert graph.peek(make({"dev": {"id": "a"}})) == ("a", 3, 5.0)
    with pytest.raises(tflo.FieldError, match=r"no field 'k\.bar\.c'"):
        graph.push(make(EVENTS[-1] | {"k": 7}))


def test_the_exact_name_comes_first():
    record = EVENTS[0] | {"k.bar.c": 8.0}
    assert nested_graph().push(record)[0].value == 8
    assert nested_graph().run(pl.DataFrame([record]))["value"].to_list() == [8]


def test_sources_are_merged_by_a_nested_time():
    assert list(tflo.merge(EVENTS[1::2], EVENTS[::2], timestamp="at.s")) == EVENTS


TIMES = pd.date_range("2026-05-01", periods=3, freq="40min", tz="Europe/Oslo", name="ts")
FLAT = pd.DataFrame({"ts": TIMES, "k": "a", "x": [1.0, 2.0, 4.0]})


def closing(t):
    t.timestamp("ts")
    return t.prop("x").tumbling("1h").sum()


@pytest.mark.parametrize("levels", ["ts", ["ts", "k"], ["x", "k", "ts"]], ids=str)
def test_a_level_of_the_index_is_a_field(levels):
    frame = FLAT.set_index(levels)
    result = frame.tflo(summing("ts", "x"), key="k")
    assert columns_of(result) == {"k": ["a"] * 3, "ts": list(TIMES), "value": [1, 3, 6]}
    assert result.index.equals(frame.index)
    assert frame.tflo(closing, key="k").equals(FLAT.tflo(closing, key="k"))
    doubled = summing("ts", lambda r: 2 * r.x if r.ts else 0)
    assert frame.tflo(doubled, key="k")["value"].tolist() == [2, 6, 12]


def test_a_column_comes_before_a_level_of_its_name():
    frame = FLAT.set_axis(pd.Index([7, 7, 7], name="x"))
    assert frame.tflo(summing("ts", "x"), key="k")["value"].tolist() == [1, 3, 6]


def quotes(*tickers):
    names = pd.MultiIndex.from_product([["Close", "Open"], tickers], names=["Price", "Ticker"])
    return pd.DataFrame(np.outer([1.0, 2, 4], 10 ** np.arange(len(names))), TIMES, names)


@pytest.mark.parametrize("change", [lambda f: f, lambda f: f.swaplevel(axis=1).reset_index()])
def test_a_column_with_two_labels_is_read_by_one_that_it_alone_has(change):
    assert change(quotes("Z")).tflo(summing("ts", "Close"))["value"].tolist() == [1, 3, 6]


def test_several_tickers_are_read_by_full_name_or_stacked():
    frame, build = quotes("Y", "Z"), summing("ts", "Close")
    with pytest.raises(tflo.FieldError, match=r"'Close.Y'.*stack\('Ticker'\) with key='Ticker'"):
        frame.tflo(build)
    assert frame.tflo(summing("ts", "Close.Z"))["value"].tolist() == [10, 30, 60]
    stacked = frame.stack("Ticker").tflo(build, key="Ticker")
    assert stacked["value"].tolist() == [1, 10, 3, 30, 6, 60]
