"""Jobs with known answers on the Numenta Anomaly Benchmark's sensors and USGS earthquakes."""

from collections import Counter
from pathlib import Path

import polars as pl
import pytest

import tflo
from tests.interfaces import plain, restarted
from tflo import Absent, OutOfOrderPolicy

SENSORS = Path(__file__).resolve().parents[3] / "shared" / "data" / "nab_sensors.csv.gz"

pytestmark = pytest.mark.skipif(not SENSORS.exists(), reason="../shared/data is missing")


@pytest.fixture(scope="module")
def sensors():
    return pl.read_csv(SENSORS, try_parse_dates=True, schema_overrides={"value": pl.Float64})


@pytest.fixture(scope="module")
def traffic(sensors):
    return sensors.filter(pl.col("group") == "realTraffic").sort("ts", maintain_order=True)


def surprise(t):
    t.timestamp("ts")
    return {"z": t.prop("value").zscore("6h", closed="left", min_samples=12)}


def alerts(t):
    z = surprise(t)["z"]
    return {
        "z": z,
        "alarm": abs(z).hysteresis(on=4, off=1),
        "silent": t.prop("value").silence("30m"),
    }


def test_road_sensor_z_scores(traffic):
    result = tflo.compile(surprise, key="sensor").run(traffic, reasons=True)
    assert result.height == 15_664
    assert result["z_absent"].drop_nulls().to_list() == ["WarmingUp"] * 1977
    assert result["z"].null_count() == 1977
    assert result["z"].abs().sum() == pytest.approx(13556.294859, abs=1e-6)
    assert (result["z"].abs() >= 4).sum() == 169


def test_road_sensors_give_the_same_z_scores_live(traffic):
    rows = tflo.stream(traffic.iter_rows(named=True)).tflo_keyed(
        "sensor", OutOfOrderPolicy.Error, surprise
    )
    live = [None if row.value["z"] is Absent.WarmingUp else row.value["z"] for row in rows]
    assert live == tflo.compile(surprise, key="sensor").run(traffic)["z"].to_list()


def test_disorder_raises_by_default(sensors):
    with pytest.raises(tflo.OutOfOrderError, match="machine_temperature"):
        tflo.compile(surprise, key="sensor").run(sensors)


def test_disorder_is_counted_under_drop(sensors):
    late = []
    graph = tflo.compile(surprise, key="sensor", policy=OutOfOrderPolicy.Drop, on_late=late.append)
    result = graph.run(sensors, reasons=True)
    assert (graph.stats.records, graph.stats.late, graph.stats.keys) == (117_398, 11, 27)
    assert late == sensors.filter(result["z_absent"] == "Late").to_dicts()
    assert len(late) == 11


def test_disorder_is_the_same_under_a_clock_for_each_key(sensors):
    with pytest.raises(tflo.OutOfOrderError, match="machine_temperature"):
        tflo.compile(alerts, key="sensor", clock="key").run(sensors)
    graph = tflo.compile(alerts, key="sensor", clock="key", policy=OutOfOrderPolicy.Drop)
    graph.run(sensors)
    assert graph.stats.late == 11


def test_a_buffer_puts_the_disorder_right(sensors):
    graph = tflo.compile(alerts, key="sensor", clock="key", policy=OutOfOrderPolicy.Buffer("1h"))
    buffered = graph.run(sensors, flush=True)
    in_order = sensors.sort("sensor", "ts", maintain_order=True)
    expected = tflo.compile(alerts, key="sensor", clock="key").run(in_order, flush=True)
    assert graph.stats.late == 0
    assert buffered.sort("sensor", maintain_order=True).equals(
        expected.sort("sensor", maintain_order=True)
    )


def test_road_sensor_alerts(traffic):
    result = tflo.compile(alerts, key="sensor").run(traffic, flush=True)
    assert Counter(result["alarm"].drop_nulls()) == {"Rising": 108, "Falling": 106}
    assert result["silent"].drop_nulls().to_list() == [True] * 933
    assert result.height == 15_664 + 933
    assert result["z"].abs().sum() == pytest.approx(13556.294859, abs=1e-6)


def test_road_sensor_alerts_go_on_live_from_a_backfill(traffic):
    def live(graph, frame):
        return plain(tflo.stream(frame.iter_rows(named=True)).through(graph))

    backfill = tflo.compile(alerts, key="sensor")
    history = backfill.run(traffic[:9000])
    rest = live(restarted(backfill, alerts, key="sensor"), traffic[9000:])
    assert rest == live(tflo.compile(alerts, key="sensor"), traffic)[history.height :]


@pytest.mark.parametrize(("max_session", "sessions"), [("3h", 488), (None, 434)])
def test_earthquake_swarms(max_session, sessions):
    def swarms(t):
        t.timestamp("time_ms", unit="ms")
        return t.prop("mag").session_tumbling("1h", max_session)

    quakes = pl.read_csv(SENSORS.with_name("usgs_quakes.csv.gz"))
    result = tflo.compile(swarms, key="net").run(quakes, flush=True)
    assert (result.height, result["count"].sum()) == (sessions, 1707)
    assert result["sum"].sum() == pytest.approx(quakes["mag"].sum())
