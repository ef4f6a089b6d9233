"""Jobs with known answers on the Numenta Anomaly Benchmark's sensors."""

from pathlib import Path

import polars as pl
import pytest

import tflo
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
