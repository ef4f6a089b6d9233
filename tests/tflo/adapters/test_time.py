"""Every kind of timestamp means the same instant, and comes out as it went in."""

from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tflo
from tests.frames import LIBRARIES, columns_of, make_frame
from tests.graphs import record, summing, ys
from tests.interfaces import keyed

OSLO = ZoneInfo("Europe/Oslo")
NOON = datetime(2024, 3, 1, 12, tzinfo=UTC)
NOON_NS = 1_709_294_400 * 10**9
each_source = pytest.mark.parametrize("source", [list, iter])


def counts(times, window, unit=None, source=list):
    return ys(keyed(source([record(ts=ts) for ts in times]), summing(window, unit=unit)))


def assert_is_instant(feed, nanoseconds, unit="ns"):
    """Check that ``feed(graph)`` adds one sample to key a, at exactly that instant."""
    graph = tflo.compile(summing("1ns", unit=unit), key="k")
    feed(graph)
    assert ys(graph.push(record(ts=np.datetime64(nanoseconds, "ns")))) == [2.0]


NOONS = {
    "utc": NOON,
    "naive": NOON.replace(tzinfo=None),
    "zone": NOON.astimezone(OSLO),
    "offset": NOON.astimezone(timezone(timedelta(hours=-9, minutes=-30))),
    "pandas": pd.Timestamp(NOON).tz_convert("Asia/Tokyo"),
    "iso-z": "2024-03-01T12:00:00Z",
    "iso-offset": "2024-03-01T13:00:00+01:00",
    "iso-naive": "2024-03-01 12:00:00",
    **{unit: np.datetime64("2024-03-01T12", unit) for unit in ("h", "m", "s", "ms", "us", "ns")},
}


@each_source
@pytest.mark.parametrize("ts", NOONS.values(), ids=NOONS)
def test_a_timestamp_in_a_record(ts, source):
    def feed(graph):
        (row,) = tflo.stream(source([record(ts=ts)])).through(graph)
        assert row.ts is ts

    assert_is_instant(feed, NOON_NS)
    assert counts([ts, NOON], "1ns", source=source) == [1.0, 2.0]


@pytest.mark.parametrize(
    ("ts", "unit", "nanoseconds"),
    [
        (NOON_NS + 1, "ns", NOON_NS + 1),
        (3, "us", 3_000),
        (-3, "ms", -3_000_000),
        (np.int32(3), "s", 3 * 10**9),
        (3, "m", 180 * 10**9),
        (3, "h", 3 * 3600 * 10**9),
        (0.25, "d", 6 * 3600 * 10**9),
        (2.6, "ns", 3),
        (-2.6, "ns", -3),
        (0.3, "s", 300_000_000),
        (1_709_294_400.25, "s", NOON_NS + 250_000_000),
        (NOON + timedelta(microseconds=1), None, NOON_NS + 1000),
        (datetime(1969, 12, 31, 23, 59, 59, 999_999, UTC), None, -1000),
        (pd.Timestamp(NOON_NS + 1), None, NOON_NS + 1),
        (np.datetime64("1970-01-03"), None, 2 * 86400 * 10**9),
        ("2024-03-01T12:00:00.000000001Z", None, NOON_NS + 1),
    ],
    ids=str,
)
def test_time_is_exact_to_the_nanosecond(ts, unit, nanoseconds):
    assert_is_instant(lambda graph: graph.push(record(ts=ts)), nanoseconds, unit)
    frame = {"k": np.array(["a"]), "ts": np.array([ts]), "x": np.ones(1)}
    assert_is_instant(lambda graph: graph.run(frame), nanoseconds, unit)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("zone", [None, "Europe/Oslo"])
@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_a_datetime_column_keeps_its_unit_and_zone(library, zone, unit):
    frame = make_frame(library, k=["a"], ts=pa.array([NOON], pa.timestamp(unit, zone)), x=[1])

    def feed(graph):
        result = graph.run(frame)
        assert columns_of(result)["ts"] == columns_of(frame)["ts"]
        attribute = "type" if library == "arrow" else "dtype"
        assert getattr(result["ts"], attribute) == getattr(frame["ts"], attribute)

    assert_is_instant(feed, NOON_NS)


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_column_of_iso_text(library):
    frame = make_frame(library, k=["a"], ts=pa.array([NOONS["iso-offset"]]), x=[1])
    assert_is_instant(lambda graph: graph.run(frame), NOON_NS)


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_column_of_dates(library):
    frame = make_frame(library, k=["a"], ts=pa.array([NOON.date()]), x=[1])
    assert_is_instant(lambda graph: graph.run(frame), NOON_NS - 12 * 3600 * 10**9)


def test_the_hour_that_repeats_in_autumn_is_in_order():
    start = datetime(2024, 10, 27, tzinfo=UTC)
    times = [(start + timedelta(minutes=40 * i)).astimezone(OSLO) for i in range(4)]
    assert times[2].replace(tzinfo=None) < times[1].replace(tzinfo=None)
    assert counts(times, "1h") == [1.0, 2.0, 2.0, 2.0]
    frame = pl.DataFrame({"k": ["a"] * 4, "ts": times, "x": [1] * 4})
    result = tflo.compile(summing("1h", unit=None), key="k").run(frame)
    assert result["y"].to_list() == [1.0, 2.0, 2.0, 2.0]


def test_windows_work_near_both_ends_of_the_range():
    end = 2**63 - 10**6
    times = [-end, 1 - end, end - 1, end]
    assert counts(times, "1d", "ns") == [1.0, 2.0, 1.0, 2.0]


BAD_TIMES = [
    (10**10, "s"),
    (-(10**10), "s"),
    (2**63, "ns"),
    (1e300, "ms"),
    (float("inf"), "ms"),
    (datetime(3000, 1, 1, tzinfo=UTC), None),
    (np.datetime64("1500-01-01"), None),
    ("3000-01-01T00:00:00", None),
    ("yesterday", None),
    (b"12", "ms"),
]


@pytest.mark.parametrize(("ts", "unit"), BAD_TIMES, ids=str)
def test_a_time_that_is_out_of_range_or_no_time_is_an_error(ts, unit):
    graph = tflo.compile(summing(unit=unit), key="k")
    with pytest.raises(tflo.FieldError, match="'ts'"):
        graph.push(record(ts=ts))
    with pytest.raises(tflo.FieldError, match="'ts'"):
        graph.run({"k": np.array(["a"]), "ts": np.array([ts]), "x": np.ones(1)})


def test_a_number_needs_a_unit_when_there_is_a_duration():
    graph = tflo.compile(summing(unit=None), key="k")
    with pytest.raises(tflo.FieldError, match="unit="):
        graph.push(record(ts=1))
    with pytest.raises(tflo.FieldError, match="unit="):
        graph.run(make_frame("polars", k=["a"], ts=[1], x=[1]))


def test_a_number_needs_no_unit_when_there_is_no_duration():
    assert counts([1, 2, 3], 1) == [1.0, 1.0, 1.0]


def test_an_unknown_unit_is_refused():
    with pytest.raises(ValueError, match="fortnight"):
        tflo.compile(summing(unit="fortnight"))
