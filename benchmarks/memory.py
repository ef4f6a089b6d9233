"""Jobs whose memory is measured. Each runs in a process of its own, which prints a number of bytes.

The input comes in small frames and the results are dropped, so what grows is the graph's state.
"""

import gc
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil

import tflo
from benchmarks import features

FRAME_ROWS = 10_000
Frame = dict[str, np.ndarray]


def mean_and_ema(t: tflo.Builder) -> dict[str, tflo.Expr]:
    t.timestamp("ts", unit="ms")
    x = t.prop("value")
    return {"mean": x.mean("1h"), "ema": x.ema("1h")}


def _frame(rows: np.ndarray, numbers: np.ndarray) -> Frame:
    # The factor scatters the keys, so that none can be used as an index.
    return {"key": numbers * 1_000_003, "ts": rows, "value": rows % 17 * 0.5}


def twice_each(keys: int, start: int, stop: int) -> Frame:
    """Some rows of a stream that goes through its keys in turn, a millisecond apart."""
    rows = np.arange(start, stop)
    return _frame(rows, rows % keys)


def once_each(numbers: np.ndarray, ts: int) -> Frame:
    """One row at that time for each of some keys of `twice_each`."""
    return _frame(np.full(len(numbers), ts), numbers)


def graph_with(keys: int) -> tflo.Graph:
    """A graph in which that many keys have two samples each."""
    graph = tflo.compile(mean_and_ema, key="key")
    for start in range(0, 2 * keys, FRAME_ROWS):
        graph.run(twice_each(keys, start, min(start + FRAME_ROWS, 2 * keys)))
    assert graph.stats.keys == keys
    return graph


def _resident() -> int:
    gc.collect()
    return psutil.Process().memory_info().rss


def many_keys(keys: int) -> int:
    """How much the process grows while `keys` keys get two samples each."""
    tflo.compile(mean_and_ema, key="key").run(twice_each(100, 0, FRAME_ROWS))
    before = _resident()
    _graph = graph_with(keys)
    return _resident() - before


def _peak_of(step: Callable[[], object]) -> int:
    """The process's greatest size during a step. Only Linux can forget an earlier peak."""
    Path("/proc/self/clear_refs").write_text("5")
    step()
    return features.peak_bytes()


def _size_with_snapshot_code(folder: str) -> int:
    """The process's size once it has loaded all the code that saves and loads."""
    graph, path = graph_with(100), Path(folder, "small")
    graph.save(path)
    graph.load(path)
    return _resident()


def saving(keys: int, folder: str) -> int:
    """The most that the graph of `many_keys` and its `save` take together."""
    before, graph = _size_with_snapshot_code(folder), graph_with(keys)
    return _peak_of(lambda: graph.save(Path(folder, str(keys)))) - before


def loading(keys: int, folder: str) -> int:
    """The most that a new graph takes while it loads the file that `saving` wrote."""
    before, graph = _size_with_snapshot_code(folder), tflo.compile(mean_and_ema, key="key")
    peak = _peak_of(lambda: graph.load(Path(folder, str(keys))))
    assert graph.stats.keys == keys
    return peak - before


def wide_keys(keys: int) -> int:
    """How much the process grows while `keys` keys of a graph with 100 features get one record."""
    chosen, step = features.feature_set(100), FRAME_ROWS // 10
    features.graph_of(chosen).run(features.frame_for(chosen, np.arange(step), 1))
    graph, before = features.graph_of(chosen), _resident()
    for start in range(0, keys, step):
        graph.run(features.frame_for(chosen, np.arange(start, min(start + step, keys)), keys))
    assert graph.stats.keys == keys
    return _resident() - before


def passing_keys(length: int) -> int:
    """The process's greatest size over a stream whose keys have four rows and never return."""

    def build(t: tflo.Builder) -> dict[str, tflo.Expr]:
        t.timestamp("ts", unit="ms")
        x = t.prop("value")
        return {"mean": x.mean("1m"), "ema": x.ema("1m")}

    graph, greatest = tflo.compile(build, key="key", ttl="1m"), 0
    process = psutil.Process()
    for start in range(0, length, FRAME_ROWS):
        rows = np.arange(start, min(start + FRAME_ROWS, length))
        graph.run(_frame(rows, rows // 4))
        greatest = max(greatest, process.memory_info().rss)
    assert graph.stats.keys <= 60_000 // 4 + 2
    return greatest


def measure(job: str, size: int, *arguments: str) -> int:
    """A job's bytes, from a process that finds its code compiled: the compiler is large too."""
    command = [sys.executable, "-m", "benchmarks.memory", job]
    root = Path(__file__).parent.parent
    subprocess.check_output([*command, str(FRAME_ROWS), *arguments], cwd=root)
    return int(subprocess.check_output([*command, str(size), *arguments], cwd=root))


if __name__ == "__main__":
    print(globals()[sys.argv[1]](int(sys.argv[2]), *sys.argv[3:]))  # noqa: T201
