"""What a user waits for before the first result."""

import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

import tflo
from benchmarks.data import readings
from benchmarks.race import Race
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


@pytest.fixture(scope="module")
def warm_cache(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A cache folder that holds KNOWN_GRAPH and so its operators."""
    folder = tmp_path_factory.mktemp("cache")
    run_python(KNOWN_GRAPH, folder)
    return folder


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
