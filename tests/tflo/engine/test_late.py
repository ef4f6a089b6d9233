"""Records that go back in time, or have none, under the Error and Drop policies."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import tflo
from tests.frames import LIBRARIES, columns_of, make_frame
from tests.graphs import recent_sum, record, ys
from tests.interfaces import FEEDS, INTERFACES
from tflo import Absent, OutOfOrderPolicy

each_interface = pytest.mark.parametrize("interface", INTERFACES.values(), ids=INTERFACES)
DROP = OutOfOrderPolicy.Drop
DISORDER = [
    record("a7", 5005, 1.0),
    record("b", 17, 1.0),
    record("a7", 4001, 10.0),
    record("a7", 4500, 100.0),
    record("a7", 5005, 1000.0),
]


@each_interface
def test_the_error_gives_the_key_both_times_the_position_and_a_way_out(interface):
    with pytest.raises(tflo.OutOfOrderError) as caught:
        interface(recent_sum, [record("c")] * 810 + DISORDER)
    for part in ("a7", "5005", "4001", "812", "Drop"):
        assert part in str(caught.value)


def test_the_error_shows_datetimes_as_datetimes():
    times = pd.to_datetime(["2024-03-01 12:00:05", "2024-03-01 12:00:01"])
    with pytest.raises(tflo.OutOfOrderError, match=r"12:00:05.*12:00:01"):
        tflo.compile(recent_sum, key="k").run(pd.DataFrame({"k": "a", "ts": times, "x": 1}))


@each_interface
def test_keys_need_no_order_among_themselves_and_ties_are_in_order(interface):
    records = [record("a", 9), record("b", 1), record("a", 9), record("b", 2)]
    assert ys(interface(recent_sum, records)) == [1.0, 1.0, 2.0, 2.0]


@each_interface
def test_a_dropped_record_is_late_and_changes_nothing(interface):
    late = []
    rows = interface(recent_sum, DISORDER, policy=DROP, on_late=late.append)
    assert ys(rows) == [1.0, 1.0, Absent.Late, Absent.Late, 1001.0]
    assert [(key, ts) for key, ts, _ in rows] == [(r["k"], r["ts"]) for r in DISORDER]
    assert late == DISORDER[2:4]


def test_on_late_gets_the_very_record():
    late = []
    INTERFACES["list"](recent_sum, DISORDER, policy=DROP, on_late=late.append)
    assert [id(r) for r in late] == [id(r) for r in DISORDER[2:4]]


@pytest.mark.parametrize("feed", FEEDS.values(), ids=FEEDS)
def test_stats_count_across_calls(feed):
    graph = tflo.compile(recent_sum, key="k", policy=DROP)
    feed(graph, DISORDER[:2])
    feed(graph, [*DISORDER[2:], record(None)])
    found = [graph.stats.records, graph.stats.late, graph.stats.keys, graph.stats.timers]
    assert found == [6, 2, 2, 0]
    assert {type(n) for n in found} == {int}


def test_every_output_of_a_late_record_is_late():
    def build(t):
        t.timestamp("ts", unit="ms")
        x = t.prop("x")
        return x, x.fill(0.0), x.is_absent(), t.field("k")

    _, out = tflo.stream([record(ts=2), record(ts=1)]).tflo(build, policy=DROP)
    assert out == (Absent.Late,) * 4


@pytest.mark.parametrize(
    "nothing", [None, float("nan"), np.datetime64("NaT", "ns"), pd.NaT], ids=repr
)
def test_a_record_with_no_time_is_late(nothing):
    with pytest.raises(tflo.OutOfOrderError):
        tflo.compile(recent_sum, key="k").push(record(ts=nothing))
    records = [record(ts=nothing), record(ts=1)]
    assert ys(INTERFACES["list"](recent_sum, records, policy=DROP)) == [Absent.Late, 1.0]


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("dtype", [pa.int64(), pa.float64(), pa.timestamp("ms")], ids=str)
def test_a_null_in_the_time_column_is_late(library, dtype):
    frame = make_frame(library, k=["a"] * 3, ts=pa.array([-5, None, 2], dtype), x=[1, 10, 100])
    with pytest.raises(tflo.OutOfOrderError):
        tflo.compile(recent_sum, key="k").run(frame)
    result = columns_of(tflo.compile(recent_sum, key="k", policy=DROP).run(frame, reasons=True))
    assert (result["y"], result["y_absent"]) == ([1.0, None, 101.0], [None, "Late", None])


@pytest.mark.parametrize("threads", [1, 4])
def test_late_records_are_reported_in_input_order_on_any_threads(threads):
    n = np.arange(100_000)
    frame, behind = {"k": n % 97, "ts": n.copy(), "x": n * 1.0}, n[31_234::1001]
    frame["ts"][behind] = -1
    with pytest.raises(tflo.OutOfOrderError, match=r"\b31,?234\b"):
        tflo.compile(recent_sum, key="k", threads=threads).run(frame)
    late = []
    graph = tflo.compile(recent_sum, key="k", threads=threads, policy=DROP, on_late=late.append)
    assert np.flatnonzero(np.isnan(graph.run(frame)["y"])).tolist() == behind.tolist()
    assert [r["x"] for r in late] == behind.tolist()
    assert graph.stats.late == len(behind)


@pytest.mark.parametrize("policy", ["drop", tflo.OutOfOrderPolicy.Buffer])
def test_a_policy_that_is_none_gets_them_spelled_out(policy):
    with pytest.raises(TypeError, match=r'\.Error, \.Drop, \.Buffer\("5s"\) or \.Clamp\("5s"\)'):
        tflo.compile(recent_sum, policy=policy)


def test_an_error_of_on_late_in_a_frame_has_the_position_and_the_key():
    def build(t):
        t.timestamp("ts", unit="s")
        return t.prop("x").sum("5s")

    graph = tflo.compile(build, key="k", policy=tflo.OutOfOrderPolicy.Drop, on_late=lambda r: 1 / 0)
    with pytest.raises(ZeroDivisionError) as caught:
        graph.run({"k": ["a", "b", "b"], "ts": [1, 5, 2], "x": [1.0, 2.0, 3.0]})
    assert (caught.value.position, caught.value.key) == (2, "b")
