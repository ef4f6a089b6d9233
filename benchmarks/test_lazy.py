"""The peak memory of jobs over lazy inputs, at one and at ten times the size."""

from collections.abc import Callable
from pathlib import Path

import pytest

from benchmarks import lazy_memory
from benchmarks.race import Footprint

pytestmark = pytest.mark.headline


@pytest.mark.parametrize(
    "job", ["scan_to_sink", "scan_to_sink_under_buffer", "training_set_of_a_dataset"]
)
def test_memory_of_lazy_inputs(
    footprints: list[Footprint], scaled: Callable[[int], int], tmp_path: Path, job: str
) -> None:
    rows, small, large = scaled(4_000_000), tmp_path / "small", tmp_path / "large"
    lazy_memory.write_folder(small, rows)
    lazy_memory.write_folder(large, 10 * rows)
    lazy_memory.peak_of(job, small)  # The compiler is large too, so this fills its cache.
    short, long = (lazy_memory.peak_of(job, folder) for folder in (small, large))
    unit = f"times {short / 2**20:.0f} MiB, at ten times the rows"
    footprints.append(Footprint(f"memory_of_{job}", long / short, unit, most=1.15))
