"""Dates and UUIDs as keys and labels match their text, and come out as they went in."""

from datetime import date, datetime
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tflo
import tflo.polars
from tests.frames import columns_of
from tflo.runner.runner import Runner

DAYS = [date(2026, 5, 4), date(2026, 5, 5)]
IDS = [UUID("0b9f6c1e-5a44-4c0e-9d21-7f3e2a1b8c55"), UUID("f2d1a7c3-90be-4e6f-8a10-3c5d7e9b1a22")]
MAKERS = {
    "polars": pl.DataFrame,
    "pandas": pd.DataFrame,
    "categories": lambda columns: pd.DataFrame(columns).astype({"k": "category"}),
    "arrow-backed": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "arrow": pa.table,
    "numpy": lambda columns: {
        name: np.array(values, "M8[D]" if type(values[0]) is date else None)
        for name, values in columns.items()
    },
}
each_library = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
each_type = pytest.mark.parametrize(("a", "b"), [DAYS, IDS], ids=["date", "uuid"])


def total(t):
    return t.prop("x").cumsum()


def sums(t):
    t.timestamp("ts", unit="s")
    return t.prop("x").tumbling("10s").sum()


def labels(t):
    return {"before": t.field("k").lag(1), "is_first": t.field("k").is_in([DAYS[0], IDS[0]])}


def copy_of(graph, build, **options):
    other = tflo.compile(build, **options)
    other.restore(graph.snapshot())
    return other


@each_library
@each_type
@pytest.mark.parametrize("key", ["k", ["j", "k"]], ids=["one", "pair"])
def test_a_backfill_goes_on_with_objects_and_with_text(make, a, b, key):
    graph = tflo.compile(total, key=key)
    result = columns_of(graph.run(make({"j": [1] * 4, "k": [a, b, None, a], "x": [1, 2, 9, 4]})))
    assert (result["k"], result["value"]) == ([a, b, None, a], [1, 2, None, 5])
    graph = copy_of(graph, total, key=key)
    for k, value in [(a, 6), (str(a), 7), (b, 3)]:
        row = (k if key == "k" else (1, k), None, value)
        assert graph.peek({"j": 1, "k": k, "x": 1}) == row
        assert graph.push({"j": 1, "k": k, "x": 1}) == [row]
    assert (graph.forget({"k": a}), graph.stats.keys) == (1, 1)


@each_library
@each_type
def test_the_row_of_a_timer_has_the_type_of_key_that_came_in(make, a, b):
    graph = tflo.compile(sums, key="k")
    graph.run(make({"k": [a], "ts": [1], "x": [1.0]}))
    graph = copy_of(graph, sums, key="k")
    result = columns_of(graph.run(make({"k": [b], "ts": [11], "x": [2.0]})))
    assert (result["k"], result["value"]) == ([a], [1.0])
    assert copy_of(graph, sums, key="k").advance(20) == [(b, 20, 2.0)]
    assert graph.push({"k": str(a), "ts": 21, "x": 1}) == [(str(b), 20, 2.0)]


@each_library
@each_type
def test_labels(make, a, b):
    graph = tflo.compile(labels)
    result = columns_of(graph.run(make({"k": [a, b, b]})))
    assert result == {"before": [None, a, b], "is_first": [True, False, False]}
    graph = copy_of(graph, labels)
    assert graph.push({"k": a})[0].value == {"before": b, "is_first": True}
    assert graph.push({"k": str(b)})[0].value == {"before": str(a), "is_first": False}


def test_a_lazy_frame_promises_dates():
    assert pl.LazyFrame({"k": DAYS}).tflo(labels).collect()["before"].to_list() == [None, DAYS[0]]


@each_type
def test_a_row_that_was_not_yet_yielded_is_saved_and_forgotten(a, b):
    graph = tflo.compile(sums, key="k")
    records = [{"k": k, "ts": ts, "x": 1} for k, ts in [(a, 1), (b, 2), (a, 11)]]
    assert next(iter(tflo.stream(records).through(graph))).key == a
    assert copy_of(graph, sums, key="k").advance(12) == [(b, 10, 1.0)]
    graph.forget({"k": str(b)})
    assert graph.advance(12) == []


@pytest.mark.parametrize(
    "pair",
    [
        (IDS[0], str(IDS[0]).upper()),
        (IDS[1], IDS[1].hex),
        (str(IDS[1]), IDS[1].bytes),  # Polars reads Parquet's UUIDs as bytes.
        (DAYS[0], "2026-05-04T00:00:00.000Z"),
    ],
    ids=["upper", "hex", "bytes", "midnight"],
)
@pytest.mark.parametrize("step", [1, -1])
def test_another_spelling_is_refused(pair, step):
    (old, new), graph = pair[::step], tflo.compile(total, key="k")
    graph.push({"k": old, "x": 1})
    graph = copy_of(graph, total, key="k")
    for call in (graph.push, lambda record: graph.run({n: [v] for n, v in record.items()})):
        with pytest.raises(tflo.FieldError, match="as a UUID or a date throughout"):
            call({"k": new, "x": 1})
    with pytest.raises(tflo.FieldError, match="looks the same"):
        graph.forget({"k": new})
    assert graph.stats.keys == 1


@each_library
def test_a_datetime_is_no_key(make):
    with pytest.raises(tflo.FieldError, match="give its date"):
        tflo.compile(total, key="k").run(make({"k": [datetime(2026, 5, 4)], "x": [1]}))


def test_a_service_gets_text_which_it_can_store_and_route():
    graph = tflo.compile(total, key="k")
    Runner(graph)
    assert graph.push({"k": IDS[0], "x": 1})[0].key == str(IDS[0])
