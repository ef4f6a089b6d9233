"""A job with a known answer on StepFun's trace of GPU faults."""

from pathlib import Path

import polars as pl
import pytest

import tflo
import tflo.polars
from tflo_cep import Pattern

FAULTS = Path(__file__).resolve().parents[3] / "shared" / "data" / "gpu_faults.csv.gz"

pytestmark = pytest.mark.skipif(not FAULTS.exists(), reason="../shared/data is missing")


def relapse(ends, starts):
    return Pattern("relapse").when(ends).then(starts, within="2d").not_then(ends, within="1d")


def test_sixty_repairs_are_followed_by_a_lasting_fault():
    def build(t):
        t.timestamp("event_time_days", unit="d")
        kind = t.field("event_type")
        return relapse(kind == "fault_end", kind == "fault_start")

    faults = pl.read_csv(FAULTS)
    result = faults.tflo(build, key="node_id")
    assert result.height == 60
    assert (result["event_time_days"] - result["end"]).to_list() == pytest.approx([1] * 60)

    live = relapse(lambda e: e.event_type == "fault_end", lambda e: e.event_type == "fault_start")
    live = live.timestamp("event_time_days", unit="d")
    matches = tflo.stream(faults.iter_rows(named=True)).match_pattern(live, key="node_id")
    assert [match.positions for match in matches] == result.select("step_0", "step_1").to_dicts()
