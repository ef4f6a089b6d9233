"""A wide set of features, as a model would use. As a program, it reports on its first result.

It imports only NumPy and tflo, since the benchmarks time the whole process.
"""

import itertools
import json
import resource
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tflo

STATISTICS = ("mean", "std", "min", "max", "sum")
SECONDS = (10, 60, 300, 1_800, 3_600)


class Feature(NamedTuple):
    field: str
    statistic: str
    seconds: int

    @property
    def name(self) -> str:
        return f"{self.field}_{self.statistic}_{self.seconds}s"


def feature_set(count: int, *, edited: bool = False) -> list[Feature]:
    """Five statistics over five durations, of as many inputs as it takes to make `count`.

    The edit changes the length of one feature's window, and adds a sixth statistic to another.
    """
    fields = [f"x{number}" for number in range(count // len(STATISTICS) // len(SECONDS))]
    features = list(itertools.starmap(Feature, itertools.product(fields, STATISTICS, SECONDS)))
    if edited:
        features[0] = features[0]._replace(seconds=20)
        features.append(Feature("x1", "var", 60))
    return features


def graph_of(features: Sequence[Feature]) -> tflo.Graph:
    def build(t: tflo.Builder) -> dict[str, tflo.Expr]:
        t.timestamp("ts", unit="s")
        return {f.name: getattr(t.prop(f.field), f.statistic)(f"{f.seconds}s") for f in features}

    return tflo.compile(build, key="key")


def frame_for(features: Sequence[Feature], rows: np.ndarray, keys: int) -> dict[str, np.ndarray]:
    """Some rows of a stream that goes through its keys in turn, a second apart."""
    fields = dict.fromkeys(feature.field for feature in features)
    values = {field: (rows + number) ** 2 % 17 * 0.5 for number, field in enumerate(fields)}
    return {"key": rows % keys, "ts": rows, **values}


def sample_for(features: Sequence[Feature]) -> dict[str, np.ndarray]:
    """The input of the program."""
    return frame_for(features, np.arange(100), keys=3)


def peak_bytes() -> int:
    """The greatest size that this process has had."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, `ru_maxrss` starts from the size of the parent process.
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


if __name__ == "__main__":
    chosen = feature_set(int(sys.argv[1]), edited="edited" in sys.argv)
    start = time.perf_counter()
    result = graph_of(chosen).run(sample_for(chosen))
    seconds = time.perf_counter() - start
    report = {
        "seconds": seconds,
        "peak_bytes": peak_bytes(),
        "last_row": {name: column[-1].item() for name, column in result.items()},
    }
    json.dump(report, sys.stdout)
