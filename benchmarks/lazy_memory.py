"""Jobs over a Parquet folder. Each runs in a process of its own, which prints its peak bytes."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import pyarrow.dataset as ds

import tflo
import tflo.polars
from benchmarks import memory

FILE_ROWS = 250_000
KEYS = 1000


def build(t: tflo.Builder) -> dict[str, tflo.Expr]:
    t.timestamp("ts", unit="ms")
    x = t.prop("value")
    return {"mean": x.mean("1m"), "ema": x.ema("1m")}


def write_folder(folder: Path, rows: int) -> None:
    """A stream that goes through its keys in turn, a millisecond apart."""
    folder.mkdir()
    for start in range(0, rows, FILE_ROWS):
        frame = pl.DataFrame(memory.twice_each(KEYS, start, min(start + FILE_ROWS, rows)))
        frame.write_parquet(folder / f"{start:012}.parquet")


def scan_to_sink(folder: Path) -> None:
    features = pl.scan_parquet(folder).tflo(build, key="key", keep=True)  # type: ignore[attr-defined]
    features.sink_parquet(folder.with_suffix(".out"))


def scan_to_sink_under_buffer(folder: Path) -> None:
    policy = tflo.OutOfOrderPolicy.Buffer("5s")
    features = pl.scan_parquet(folder).tflo(build, key="key", keep=True, policy=policy)  # type: ignore[attr-defined]
    features.sink_parquet(folder.with_suffix(".out"))


def training_set_of_a_dataset(folder: Path) -> None:
    events = ds.dataset(folder)
    times = np.linspace(0, events.count_rows(), 10_000).astype(np.int64)
    queries = pl.DataFrame({"key": times % KEYS * 1_000_003, "ts": times})
    assert len(tflo.compile(build, key="key").run(events, at=queries)) == len(queries)


def peak_of(job: str, folder: Path) -> int:
    """The greatest resident size of a process that runs a job.

    Polars' allocator is told to give back freed pages at once. It would otherwise keep them for
    seconds, which is longer than the short job takes.
    """
    environment = os.environ | {"_RJEM_MALLOC_CONF": "dirty_decay_ms:0,muzzy_decay_ms:0"}
    command = [sys.executable, "-m", "benchmarks.lazy_memory", job, str(folder)]
    return int(subprocess.check_output(command, cwd=Path(__file__).parent.parent, env=environment))


def _watched(job: str, folder: Path) -> int:
    process, done, sizes = psutil.Process(), threading.Event(), [0]

    def watch() -> None:
        while not done.wait(0.002):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    globals()[job](folder)
    done.set()
    return max(sizes)


if __name__ == "__main__":
    print(_watched(sys.argv[1], Path(sys.argv[2])))  # noqa: T201
