"""The memory that keys take, and the time to snapshot, restore, migrate and checkpoint them."""

import itertools
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest

import tflo
from benchmarks import memory
from benchmarks.race import Footprint, Race
from tflo.runner.checkpoints import Checkpoints

pytestmark = pytest.mark.headline


@pytest.fixture
def keys(scaled: Callable[[int], int]) -> int:
    return scaled(1_000_000)


def test_memory_per_key(footprints: list[Footprint], keys: int) -> None:
    size = memory.measure("many_keys", keys)
    footprints.append(Footprint("memory_per_key", size / keys, "bytes a key", most=400))


def test_memory_per_key_of_100_features(footprints: list[Footprint], keys: int) -> None:
    size = memory.measure("wide_keys", keys // 5) / (keys // 5)
    footprints.append(Footprint("memory_per_key_of_100_features", size, "bytes a key", most=1_500))


def test_memory_under_ttl(footprints: list[Footprint], rows: int) -> None:
    short, long = (memory.measure("passing_keys", length) for length in (rows, 10 * rows))
    unit = f"times {short / 2**20:.0f} MiB, at ten times the stream"
    footprints.append(Footprint("memory_under_ttl", long / short, unit, most=1.05))


@pytest.mark.parametrize("step", ["snapshot", "restore"])
def test_state(race: Race, keys: int, step: str) -> None:
    """The target is twice the time of the run that built the state."""
    frame = memory.twice_each(keys, 0, 2 * keys)

    def built() -> tflo.Graph:
        graph = tflo.compile(memory.mean_and_ema, key="key")
        graph.run(frame)
        return graph

    def restored() -> tflo.Graph:
        graph = tflo.compile(memory.mean_and_ema, key="key")
        graph.restore(data)
        return graph

    original = built()
    data = original.snapshot()
    following = memory.twice_each(keys, 2 * keys, 3 * keys)
    np.testing.assert_equal(restored().run(following), built().run(following))

    def snapshot() -> int:
        return len(original.snapshot())

    ours = snapshot if step == "snapshot" else restored
    race(ours, {"the run": built}, rows=keys, target=0.5, same_answer=False)


@pytest.mark.skipif(sys.platform != "linux", reason="It resets the peak in a way of Linux's.")
def test_peak_memory(footprints: list[Footprint], keys: int, tmp_path: Path) -> None:
    keys = max(keys, 10 * memory.FRAME_ROWS)  # A smaller graph is lost in the process's noise.
    size = memory.measure("many_keys", keys)
    unit = f"times the graph's {size / 2**20:.0f} MiB"
    for step, job in {"save": "saving", "load": "loading"}.items():
        peak = memory.measure(job, keys, str(tmp_path))
        footprints.append(Footprint(f"peak_memory[{step}]", peak / size, unit, most=1.2))


def _edited(t: tflo.Builder) -> dict[str, tflo.Expr]:
    """`mean_and_ema`, with a statistic of a shorter window in place of the mean."""
    return {"ema": memory.mean_and_ema(t)["ema"], "max": t.prop("value").max("30m")}


def test_migrate(race: Race, keys: int) -> None:
    """One output is kept and one is rebuilt. The target is 1.5 times a plain restore's time."""
    data = memory.graph_with(keys).snapshot()

    def restored(build: Callable[..., object], *, migrate: bool) -> tflo.Graph:
        graph = tflo.compile(build, key="key")
        graph.restore(data, migrate=migrate)
        return graph

    whole = tflo.compile(_edited, key="key")
    assert whole.compare(data) == {"ema": "kept", "max": "rebuilt"}
    whole.run(memory.twice_each(keys, 0, 2 * keys))
    following = memory.twice_each(keys, 2 * keys, 3 * keys)
    np.testing.assert_equal(restored(_edited, migrate=True).run(following), whole.run(following))

    race(
        lambda: restored(_edited, migrate=True),
        {"a plain restore": lambda: restored(memory.mean_and_ema, migrate=False)},
        rows=keys,
        target=1 / 1.5,
        same_answer=False,
    )


class _Checkpointed:
    """A graph whose checkpoints are timed and then thrown away."""

    def __init__(self, keys: int) -> None:
        # Changes are half a window apart, so each key has two samples in every round.
        self._graph, self._times = memory.graph_with(keys), itertools.count(2 * keys, 1_800_000)
        self._checkpoints = Checkpoints(self._graph)
        self.write()
        self.pauses: list[float] = []

    def change(self, numbers: np.ndarray) -> None:
        self._graph.run(memory.once_each(numbers, next(self._times)))

    def write(self) -> int:
        return self._checkpoints.write(lambda number, data: None).end

    def write_timed(self) -> int:
        start, end = time.perf_counter(), self.write()
        self.pauses.append(time.perf_counter() - start)
        return end


@pytest.mark.parametrize("phase", ["steady", "compacting"])
def test_checkpoint(
    race: Race, footprints: list[Footprint], scaled: Callable[[int], int], phase: str
) -> None:
    """One key in 1,000 has changed. The target is 3 times the time of a graph with only those."""
    keys = scaled(10_000_000)
    count = keys // 1_000
    large, small = _Checkpointed(keys), _Checkpointed(count)
    if phase == "compacting":
        # The parts then hold each key twice on average, so the next change starts a compaction.
        for _ in range(2):
            large.change(np.arange(keys // 2))
            large.write()
    scattered = keys // 2 + np.random.default_rng(0).choice(keys // 2, count, replace=False)

    race(
        large.write_timed,
        {"only the changed keys": small.write},
        rows=count,
        target=1 / 3,
        same_answer=False,
        prepare=lambda: large.change(scattered),
        prepare_peer=lambda: small.change(np.arange(count)),
    )
    longest = max(large.pauses) * 1e3
    footprints.append(Footprint(f"checkpoint_pause[{phase}]", longest, "ms at most", most=50))
