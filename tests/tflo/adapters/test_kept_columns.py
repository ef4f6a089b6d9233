"""`keep=` puts input columns beside each record's row."""

import copy
import random
from datetime import date
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest

import tflo
import tflo.polars
from tests.frames import LIBRARIES, columns_of, make_frame
from tflo import OutOfOrderPolicy

BUFFER = OutOfOrderPolicy.Buffer("5s")
each_library = pytest.mark.parametrize("library", LIBRARIES)


def total(t):
    t.timestamp("ts", unit="s")
    return {"total": t.prop("x").sum("10s")}


def with_timers(t):
    return total(t) | {"quiet": t.prop("x").silence("3s")}


def frame_at(library, times, keys=None, **more):
    keys, values = keys or ["a"] * len(times), [float(ts) for ts in times]
    ids = pa.array([2**60 + ts for ts in times], pa.int64())
    return make_frame(library, k=keys, ts=times, x=values, id=ids, **more)


@each_library
def test_columns_come_between_the_time_and_the_outputs(library):
    frame = frame_at(library, [1, 2])
    result = columns_of(tflo.compile(total, key="k").run(frame, keep=True))
    assert list(result.items()) == [*columns_of(frame).items(), ("total", [1, 3])]
    result = tflo.compile(total, key="k").run(frame, keep=["id", "ts", "id"])
    assert list(columns_of(result)) == ["k", "ts", "id", "total"]


def test_the_accessor_keeps_columns():
    assert frame_at("polars", [1]).tflo(total, key="k", keep="x").columns[2:] == ["x", "total"]


@each_library
def test_a_timers_row_has_nulls(library):
    result = tflo.compile(with_timers, key="k").run(frame_at(library, [1, 9]), keep=True)
    assert columns_of(result)["id"] == [2**60 + 1, None, 2**60 + 9]
    assert columns_of(result)["x"] == [1, None, 9]


@each_library
@pytest.mark.parametrize("build", [total, with_timers])
def test_buffered_records_keep_their_columns_across_calls_and_copies(library, build):
    rng = random.Random(1)
    times = [n + rng.randrange(8) for n in range(60)]
    keys, graph, seen = rng.choices("abc", k=60), tflo.compile(build, key="k", policy=BUFFER), []
    for start in range(0, 70, 7):
        frame = frame_at(library, times[start : start + 7], keys[start : start + 7])
        result = columns_of(graph.run(frame, keep=True, flush=start == 63))
        for ts, own, value in zip(
            result["ts"], result["id"], result.get("quiet", result["k"]), strict=True
        ):
            assert own == (None if value == 1 else 2**60 + ts)
            seen += [ts] * (own is not None)
        graph = copy.copy(graph) if start % 3 else graph
    assert sorted(seen) == sorted(times)


TYPED = {
    "flag": pa.array([True, False, True]),
    "small": pa.array([1, 2, 3], pa.uint8()),
    "single": pa.array([0.1, None, 2.5], pa.float32()),
    "text": pa.array(["a", None, "long enough not to be inlined"]),
    "kind": pa.array(["u", "v", "w"]).dictionary_encode(),
    "seen": pa.array([1, None, 10**18 + 1], pa.timestamp("ns", "Europe/Paris")),
    "wait": pa.array([1, None, 1001], pa.duration("ns")),
    "day": pa.array([date(2024, 1, 2), None, date(2024, 3, 4)]),
    "price": pa.array([Decimal("1.10"), None, Decimal("2.25")]),
    "parts": pa.array([{"n": 1}, None, {"n": 3}]),
}


@each_library
@pytest.mark.parametrize("restores", [False, True])
def test_columns_keep_their_types(library, restores):
    graph = tflo.compile(with_timers, key="k", policy=BUFFER)
    frame = frame_at(library, [1, 2, 3], **TYPED)
    graph.run(frame, keep=True)
    if restores:
        graph.restore(graph.snapshot())
    result = graph.run(frame_at(library, [20, 21, 22], **TYPED), keep=True, flush=True)
    for name in TYPED:
        values = columns_of({name: frame[name]} if library == "numpy" else frame)[name]
        assert columns_of(result)[name] == [*values, None, *values], name
        kind = result[name].type if library == "arrow" else result[name].dtype
        nullable = {"flag": "boolean", "small": "UInt8"} if library == "pandas" else {}
        own = frame[name].type if library == "arrow" else frame[name].dtype
        assert kind == nullable.get(name, own), name
    if library == "polars":
        assert result["wait"].to_physical()[2] == 1001
        assert result["seen"].to_physical()[2] == 10**18 + 1


@each_library
def test_another_library_may_release_the_records(library):
    graph = tflo.compile(total, key="k", policy=BUFFER)
    graph.run(frame_at("pandas", [2, 1]), keep=True)
    result = graph.run(frame_at(library, [3]), keep=True, flush=True)
    assert columns_of(result)["id"] == [2**60 + ts for ts in (1, 2, 3)]


@each_library
def test_a_waiting_value_is_not_cut_to_fit_a_later_columns_type(library):
    graph = tflo.compile(total, key="k", policy=BUFFER)
    graph.run(frame_at(library, [1], extra=[1.5]), keep=True)
    result = graph.run(frame_at(library, [2], extra=[2]), keep=True, flush=True)
    assert columns_of(result)["extra"] == [1.5, 2]


def test_a_pushed_record_has_nulls_and_a_released_one_leaves_the_snapshot():
    graph = tflo.compile(total, key="k", policy=BUFFER)
    graph.run(frame_at("polars", [1], secret=["confidential"]), keep=True)
    assert b"confidential" in graph.snapshot()
    graph.push({"k": "a", "ts": 9, "x": 1, "secret": "pushed"})
    assert b"confidential" not in graph.snapshot()
    result = graph.run(frame_at("polars", [10], secret=["last"]), keep=True, flush=True)
    assert result["secret"].to_list() == [None, "last"]


def test_shards_with_equal_positions_keep_their_own_columns():
    snapshots = []
    for key in "ab":
        shard = tflo.compile(total, key="k", policy=BUFFER)
        shard.run(frame_at("polars", [1], [key], name=[key]), keep=True)
        snapshots.append(shard.snapshot())
    graph = tflo.compile(total, key="k", policy=BUFFER)
    graph.restore(snapshots)
    result = graph.run(frame_at("polars", [2], ["c"], name=["c"]), keep=True, flush=True)
    assert result["name"].to_list() == result["k"].to_list() == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("frame", "keep", "error", "message"),
    [
        (frame_at("polars", [1]), ["ids"], tflo.FieldError, "Did you mean 'id'"),
        (frame_at("polars", [1], total=[1]), True, ValueError, "'total' cannot be kept"),
        (frame_at("polars", [1]), 3, TypeError, "keep must be True or a list"),
        (
            pd.DataFrame([["a", 1, 1, 2, 3]], columns=["k", "ts", "x", "y", "y"]),
            True,
            tflo.FieldError,
            "several columns",
        ),
    ],
)
def test_bad_names_change_nothing(frame, keep, error, message):
    graph = tflo.compile(total, key="k")
    before = graph.snapshot()
    with pytest.raises(error, match=message):
        graph.run(frame, keep=keep)
    assert graph.snapshot() == before


def test_a_pandas_index_stays():
    frame = frame_at("pandas", [1, 2]).set_axis([7, 7])
    assert tflo.compile(total, key="k").run(frame, keep=True).index.tolist() == [7, 7]


@each_library
def test_a_frame_with_no_rows_leaves_the_waiting_values_alone(library):
    graph = tflo.compile(total, key="k", policy=BUFFER)
    graph.run(frame_at(library, [1, 2]), keep=["id"])
    assert columns_of(graph.run(frame_at(library, []), keep=["id"]))["id"] == []
    result = graph.run(frame_at(library, []), keep=["id"], flush=True)
    assert columns_of(result)["id"] == [2**60 + 1, 2**60 + 2]
