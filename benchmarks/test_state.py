"""The memory that keys take, and the time to snapshot and restore them."""

from collections.abc import Callable

import numpy as np
import pytest

import tflo
from benchmarks import memory
from benchmarks.race import Footprint, Race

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
