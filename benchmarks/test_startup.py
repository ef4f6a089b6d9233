"""What a user waits for before the first result."""

import itertools
import json
import os
import shutil
import subprocess
import sys
import time
import timeit
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pytest

import tflo
from benchmarks import features
from benchmarks.answers import assert_same
from benchmarks.data import readings
from benchmarks.race import Footprint, Race
from tflo.native import cache

pytestmark = pytest.mark.headline

# Targets are speeds, and this one is at most 1.5 times the peer's time.
TARGET = 1 / 1.5

TRIVIAL_FUNCTION = """
import numba

assert numba.njit(lambda x: x + 1)(1) == 2
"""

FIRST_RESULT = """
import numpy as np

import tflo
from tflo.native import cache

def build(t):
    t.timestamp("ts", unit="s")
    x = t.prop("value")
    mean, std, peak, ema = x.mean("1m"), x.std("1m"), x.max("1m"), x.ema("1m", adjust=False)
    return {outputs}

frame = dict(key=np.array([7, 7]), ts=np.array([0, 1]), value=np.array([1.0, 3.0]))
assert tflo.compile(build, key="key").run(frame)["mean"].tolist() == [1.0, 2.0]
print(cache.statistics.compiled)
"""

KNOWN_GRAPH = FIRST_RESULT.format(outputs="dict(mean=mean, std=std, peak=peak, ema=ema)")
NEW_GRAPH = FIRST_RESULT.format(outputs="dict(mean=mean, spread=(peak - ema) / std)")


def run_python(program: str, cache_folder: Path) -> str:
    environment = os.environ | {"TFLO_CACHE_DIR": str(cache_folder)}
    return subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)


def start_features(count: int, cache_folder: Path, *, edited: bool = False) -> dict[str, Any]:
    """The report of `benchmarks.features`, with the time of its whole process as `waited`."""
    command = [sys.executable, "-m", "benchmarks.features", str(count), *["edited"] * edited]
    environment, start = os.environ | {"TFLO_CACHE_DIR": str(cache_folder)}, time.perf_counter()
    output = subprocess.check_output(command, env=environment, cwd=Path(__file__).parent.parent)
    report = {"waited": time.perf_counter() - start, **json.loads(output)}

    chosen = features.feature_set(count, edited=edited)
    queries = {
        f.name: getattr(pl.col(f.field), f"rolling_{f.statistic}_by")("ts", f"{f.seconds}i")
        for f in chosen
    }
    frame = pl.DataFrame(features.sample_for(chosen))
    expected = frame.filter(pl.col("key") == pl.col("key").last()).select(**queries).tail(1)
    assert_same({name: np.array([x]) for name, x in report["last_row"].items()}, expected, "Polars")
    return report


@pytest.fixture(scope="module")
def cold_start(tmp_path_factory: pytest.TempPathFactory) -> tuple[Path, float]:
    """A cache folder that was empty until 100 features ran, and the seconds that they took."""
    folder = tmp_path_factory.mktemp("cache")
    return folder, start_features(100, folder)["waited"]


@pytest.fixture
def cache_of_features(cold_start: tuple[Path, float], tmp_path: Path) -> Path:
    """A copy of that folder, for one benchmark to add to."""
    return shutil.copytree(cold_start[0], tmp_path / "cache")


@pytest.fixture(scope="module")
def warm_cache(cold_start: tuple[Path, float], tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A cache folder that also holds KNOWN_GRAPH and so its operators."""
    folder = shutil.copytree(cold_start[0], tmp_path_factory.mktemp("warm") / "cache")
    run_python(KNOWN_GRAPH, folder)
    return folder


def test_start_100_features(
    footprints: list[Footprint], cold_start: tuple[Path, float], cache_of_features: Path
) -> None:
    """Each start is timed once, since it takes seconds. Its unit is the best of three."""
    edited = start_features(100, cache_of_features, edited=True)["waited"]
    numba = min(
        timeit.repeat(lambda: run_python(TRIVIAL_FUNCTION, cold_start[0]), number=1, repeat=3)
    )
    unit = f"times numba's start of {numba:.2f} s"
    footprints.append(Footprint("start_100_features_cold", cold_start[1] / numba, unit, most=15))
    footprints.append(Footprint("start_100_features_edited", edited / numba, unit, most=3))


def test_start_1000_features(footprints: list[Footprint], cache_of_features: Path) -> None:
    """Both sizes start from the cache of 100 features, so only what grows with the size counts."""
    few, many = (start_features(count, cache_of_features) for count in (100, 1_000))
    growth, unit = many["seconds"] / few["seconds"], f"times the {few['seconds']:.2f} s of 100"
    footprints.append(Footprint("start_1000_features", growth, unit, most=10))
    footprints.append(Footprint("start_1000_features_peak", many["peak_bytes"] / 1e6, "MB", 1_000))


def test_start_cached_graph(race: Race, warm_cache: Path) -> None:
    def first_result() -> None:
        assert int(run_python(KNOWN_GRAPH, warm_cache)) == 0, "a cached graph was compiled again"

    race(
        first_result,
        {"numba": lambda: run_python(TRIVIAL_FUNCTION, warm_cache)},
        target=TARGET,
        same_answer=False,
    )


def test_start_new_graph(race: Race, warm_cache: Path, tmp_path: Path) -> None:
    saved = shutil.copytree(warm_cache, tmp_path / "saved")

    def forget_new_graph() -> None:
        shutil.rmtree(warm_cache)
        shutil.copytree(saved, warm_cache)

    def first_result() -> None:
        assert int(run_python(NEW_GRAPH, warm_cache)) > 0, "the graph was not new"

    race(
        first_result,
        {"numba": lambda: run_python(TRIVIAL_FUNCTION, warm_cache)},
        target=TARGET,
        same_answer=False,
        prepare=forget_new_graph,
    )


def test_other_window_lengths(race: Race) -> None:
    """Fails if a new length compiles anything. The peer is tflo with lengths it has seen."""
    frame = readings(1_000, 10)

    def run(length: int) -> Any:
        def build(t: tflo.Builder) -> tuple[tflo.Expr, ...]:
            t.timestamp("ts")
            x = t.prop("value")
            return x.mean(f"{length}ms"), x.median(length), x.ema(f"{length}s")

        return tflo.compile(build, key="key").run(frame)

    run(10)
    compiled = cache.statistics.compiled
    lengths = itertools.count(11)
    race(lambda: run(next(lengths)), {"same lengths": lambda: run(10)}, same_answer=False)
    assert cache.statistics.compiled == compiled
