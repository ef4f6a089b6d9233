"""Result frames that hold events, and the kinds of time that timers give."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tflo
from tests.frames import FRAME_TYPES, LIBRARIES, columns_of, frame_of, make_frame
from tests.graphs import recent_sum, record, session_sums, timed
from tests.interfaces import keyed, restarted
from tflo import Closed, OutOfOrderPolicy, Window

each_library = pytest.mark.parametrize("library", LIBRARIES)
OSLO = ZoneInfo("Europe/Oslo")
NOON = datetime(2024, 3, 1, 12, tzinfo=UTC)
SECOND = timedelta(seconds=1)
READINGS = [record("a", 0, -1.0), record("a", 1, 4.0), record("a", 3, -2.0), record("b", 20, None)]

alarms = timed(
    lambda x: {"y": x, "way": x.cross(0), "pulse": x.glitch(0, "5ms"), "quiet": x.silence("10ms")}
)


def sessions(gap="10ms", unit="ms"):
    return timed(lambda x: x.session_tumbling(gap), unit)


def run(build, frame, **options):
    return tflo.compile(build, key="k").run(frame, flush=True, **options)


def type_of(frame, name):
    return frame[name].type if isinstance(frame, pa.Table) else frame[name].dtype


@each_library
def test_fields_are_spread_enums_are_names_and_what_did_not_tick_is_null(library):
    result = run(alarms, frame_of(library, READINGS))
    assert type(result) is FRAME_TYPES[library]
    assert list(columns_of(result).items()) == [
        ("k", ["a", "a", "a", "a", "b"]),
        ("ts", [0, 1, 3, 13, 20]),
        ("y", [-1.0, 4.0, -2.0, None, None]),
        ("way", [None, "Rising", "Falling", None, None]),
        ("pulse_kind", [None, None, "Glitch", None, None]),
        ("pulse_start", [None, None, 1, None, None]),
        ("pulse_width", [None, None, 2, None, None]),
        ("pulse_peak", [None, None, 4.0, None, None]),
        ("quiet", [None, None, None, True, None]),
    ]


@each_library
def test_an_output_that_did_not_tick_has_no_reason(library):
    columns = columns_of(run(alarms, frame_of(library, READINGS), reasons=True))
    assert columns["y_absent"] == [None, None, None, None, "Missing"]
    assert columns["way_absent"] == columns["quiet_absent"] == [None] * 5


@each_library
def test_an_output_returned_alone_has_bare_field_names(library):
    columns = columns_of(run(sessions(), frame_of(library, READINGS)))
    session = Window(0, 3, 3, 1.0, 1 / 3, -2.0, 4.0, -1.0, -2.0, "Gap")
    assert list(columns) == ["k", "ts", *Window._fields]
    assert [value for (value,) in columns.values()] == pytest.approx(["a", 13, *session])


def test_outputs_in_a_tuple_are_numbered_before_they_are_spread():
    result = run(timed(lambda x: (x, x.session_tumbling("10ms"))), frame_of("polars", READINGS))
    assert result.columns == ["k", "ts", "value_0", *(f"value_1_{f}" for f in Window._fields)]


def test_a_spread_field_cannot_silently_replace_another_column():
    build = timed(lambda x: {"s_sum": x, "s": x.session_tumbling("10ms")})
    with pytest.raises(ValueError, match="s_sum"):
        run(build, frame_of("polars", READINGS))


IS_ENUM = {
    "polars": lambda dtype: isinstance(dtype, pl.Enum),
    "arrow": pa.types.is_dictionary,
    "pandas": lambda dtype: isinstance(dtype, pd.CategoricalDtype),
    "numpy": lambda dtype: dtype == np.dtype(object),
}


@each_library
@pytest.mark.parametrize(
    ("build", "enum"), [(alarms, "way"), (sessions(), "reason")], ids=["a", "s"]
)
def test_column_types_do_not_depend_on_the_rows(library, build, enum):
    def types(frame):
        return {name: type_of(frame, name) for name in columns_of(frame) if name != "k"}

    frames = [frame_of(library, READINGS[:rows]) for rows in (4, 1, 0)]
    full, *others = [tflo.compile(build, key="k").run(frame) for frame in frames]
    assert [types(other) for other in others] == [types(full)] * 2
    assert IS_ENUM[library](type_of(full, enum))
    assert type_of(full, "ts") == type_of(frames[0], "ts")


@pytest.mark.parametrize("library", ["polars", "arrow", "pandas"])
def test_a_windows_count_is_an_int(library):
    result = columns_of(run(sessions(), frame_of(library, READINGS)))
    assert repr(result["count"]) == "[3]"


KEY_COLUMNS = {
    "text": pa.array(["a key that is in the first frame only", "b"]),
    "int32": pa.array([-7, 9], pa.int32()),
    "uint64": pa.array([2**64 - 1, 9], pa.uint64()),
    "bytes": pa.array([b"\xff", b"b"]),
}


@each_library
@pytest.mark.parametrize("keys", KEY_COLUMNS.values(), ids=KEY_COLUMNS)
def test_a_timer_row_can_be_of_a_key_that_is_not_in_the_frame(library, keys):
    graph = tflo.compile(session_sums, key="k")
    graph.run(make_frame(library, k=keys[:1], ts=[0], x=[1]))
    frame = make_frame(library, k=keys[1:], ts=[50], x=[2])
    result = graph.run(frame, flush=True)
    assert columns_of(result) == {"k": keys.to_pylist(), "ts": [10, 50], "y": [1.0, 2.0]}
    assert type_of(result, "k") == type_of(frame, "k")


@pytest.mark.parametrize(
    "frame",
    [
        pl.DataFrame({"k": pl.Series(["b"], dtype=pl.Categorical), "ts": [50], "x": [2]}),
        pl.DataFrame({"k": pl.Series(["b"], dtype=pl.Enum(["b"])), "ts": [50], "x": [2]}),
        pd.DataFrame({"k": pd.Categorical(["b"]), "ts": [50], "x": [2]}),
        pa.table({"k": pa.array(["b"]).dictionary_encode(), "ts": [50], "x": [2]}),
        {"k": np.array(["b"]), "ts": np.array([50]), "x": np.array([2])},
    ],
    ids=["categorical", "enum", "pandas", "dictionary", "fixed-width"],
)
def test_a_key_that_the_frames_own_type_cannot_hold_is_not_lost(frame):
    graph = tflo.compile(session_sums, key="k")
    graph.push(record("an earlier key", 0))
    assert columns_of(graph.run(frame, flush=True))["k"] == ["an earlier key", "b"]


@each_library
def test_a_key_of_several_fields_fills_each_column(library):
    graph = tflo.compile(session_sums, key=["site", "n"])
    graph.push({"site": "north", "n": 1, "ts": 0, "x": 1.0})
    result = graph.run(make_frame(library, site=["south"], n=[2], ts=[50], x=[2]), flush=True)
    expected = {"site": ["north", "south"], "n": [1, 2], "ts": [10, 50], "y": [1.0, 2.0]}
    assert columns_of(result) == expected


@each_library
@pytest.mark.parametrize("zone", [None, "Europe/Oslo"])
@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_timer_rows_and_fields_keep_the_columns_unit_and_zone(library, zone, unit):
    def frame(*times):
        column = pa.array(times, pa.timestamp(unit, zone))
        return make_frame(library, k=["a"] * len(times), ts=column, x=[1] * len(times))

    result = run(sessions("2s", None), frame(NOON, NOON + SECOND, NOON + 9 * SECOND))
    for name, seconds in {"ts": (3, 9), "start": (0, 9), "end": (1, 9)}.items():
        expected = frame(*(NOON + n * SECOND for n in seconds))
        assert columns_of(result)[name] == columns_of(expected)["ts"]
        assert type_of(result, name) == type_of(expected, "ts")


@each_library
def test_a_width_between_datetimes_is_a_duration(library):
    times = pa.array([NOON + n * SECOND for n in (0, 1, 3)], pa.timestamp("us"))
    frame = make_frame(library, k=["a"] * 3, ts=times, x=[-1, 1, -1])
    assert columns_of(run(alarms, frame))["pulse_width"][-1] == 2 * SECOND


@each_library
@pytest.mark.parametrize(
    ("times", "gap", "expected"),
    [
        (pa.array([0.25, 9.0]), "1s", [1.25, 9.0]),
        (pa.array([0, 9]), "1500ms", [1.5, 9.0]),
        (pa.array([0, 9], pa.int32()), "1s", [1, 9]),
    ],
    ids=["floats", "ints-that-cannot-hold-it", "small-ints"],
)
def test_numeric_times_of_timer_rows(library, times, gap, expected):
    result = run(sessions(gap, "s"), make_frame(library, k=["a"] * 2, ts=times, x=[1, 1]))
    assert repr(columns_of(result)["ts"]) == repr(expected)


@each_library
def test_a_narrow_int_column_does_not_wrap_a_timers_time(library):
    frame = make_frame(library, k=["a"], ts=pa.array([120], pa.int8()), x=[1])
    result = run(timed(lambda x: x.tumbling("100ms")), frame)
    assert columns_of(result)["end"] == [200]


@each_library
@pytest.mark.parametrize("dtype", [pa.timestamp("ms"), pa.date32()], ids=str)
def test_a_datetime_column_too_coarse_for_a_timer_becomes_nanoseconds(library, dtype):
    times = pa.array([0, 9], pa.int32() if dtype == pa.date32() else pa.int64()).cast(dtype)
    result = run(sessions("1500us", None), make_frame(library, k=["a"] * 2, ts=times, x=[1, 1]))
    assert np.asarray(result["ts"])[0] == np.datetime64(1500, "us")
    assert np.asarray(result["ts"]).dtype == np.dtype("M8[ns]")


@each_library
def test_iso_text_stays_text(library):
    times = pa.array(["2024-03-01T13:00:00+01:00", "2024-03-01T14:00:00+01:00"])
    result = run(sessions("2s", None), make_frame(library, k=["a"] * 2, ts=times, x=[1, 1]))
    assert columns_of(result)["ts"] == ["2024-03-01T13:00:02+01:00", "2024-03-01T14:00:00+01:00"]


def test_a_result_that_is_not_row_for_row_has_a_fresh_index():
    frame = frame_of("pandas", READINGS).set_axis(list("wxyz"))
    result = frame.tflo(alarms, key="k")
    assert list(result.index) == list(range(len(result)))


def test_under_a_buffer_only_a_frame_that_is_released_whole_keeps_its_index():
    frame, policy = (
        frame_of("pandas", READINGS).set_axis(list("wxyz")),
        OutOfOrderPolicy.Buffer("5ms"),
    )
    assert list(frame.tflo(recent_sum, key="k", policy=policy).index) == list("wxyz")
    part = tflo.compile(recent_sum, key="k", policy=policy).run(frame)
    assert 0 < len(part) < len(frame)
    assert list(part.index) == list(range(len(part)))


KINDS_OF_TIME = {
    "int": lambda seconds: seconds,
    "float": lambda seconds: seconds + 0.0,
    "naive": lambda seconds: NOON.replace(tzinfo=None) + seconds * SECOND,
    "zone": lambda seconds: NOON.astimezone(OSLO) + seconds * SECOND,
    "pandas": lambda seconds: pd.Timestamp(NOON + seconds * SECOND).tz_convert(OSLO),
    "datetime64": lambda seconds: np.datetime64(seconds, "s"),
    "iso": lambda seconds: (NOON.astimezone(OSLO) + seconds * SECOND).isoformat(),
}


@pytest.mark.parametrize("time", KINDS_OF_TIME.values(), ids=KINDS_OF_TIME)
@pytest.mark.parametrize("restart", [False, True])
def test_a_rows_times_are_of_the_kind_that_came_in(time, restart):
    build = sessions("2s", "s")
    graph = tflo.compile(build, key="k")
    for seconds in (0, 1, 9):
        rows = graph.push(record(ts=time(seconds)))
    rows += (restarted(graph, build) if restart else graph).flush()
    found = [t for row in rows for t in (row.ts, row.value.start, row.value.end)]
    expected = [time(seconds) for seconds in (3, 0, 1, 9, 9, 9)]
    assert [(type(t), str(t)) for t in found] == [(type(t), str(t)) for t in expected]
    assert [row.value.reason for row in rows] == [Closed.Gap, Closed.End]


def test_rows_after_a_frame_have_the_frames_kind_of_time():
    graph = tflo.compile(sessions("2s", None), key="k")
    graph.run(pl.DataFrame([record(ts=NOON.astimezone(OSLO))]))
    (row,) = graph.flush()
    assert (row.ts, row.value.start, str(row.ts.tzinfo)) == (NOON, NOON, "Europe/Oslo")


def test_a_time_that_is_not_whole_in_the_unit_is_a_float():
    rows = keyed([record(ts=0), record(ts=9)], sessions("1500ms", "s"))
    assert repr([row.ts for row in rows]) == "[1.5, 9]"


def test_times_in_fields_keep_every_nanosecond():
    start = 1_709_294_400 * 10**9 + 1
    records = [record(ts=start), record(ts=start + 2), record(ts=start + 99)]
    (row, _), build = keyed(records, sessions("4ns", "ns")), sessions("4ns", "ns")
    assert (row.ts, row.value.start, row.value.end) == (start + 6, start, start + 2)
    for library in ("polars", "arrow", "pandas"):
        assert columns_of(run(build, frame_of(library, records)))["end"] == [start + 2, start + 99]
