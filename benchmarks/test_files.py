"""`tflo run` from file to file, against Polars and DuckDB. Each side runs in this process."""

import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import duckdb
import polars as pl
import psutil
import pytest

from benchmarks import data
from benchmarks.race import Footprint, Race
from tflo.cli.app import app

KEYS = 1_000
MOST_FOR_DUCKDB = 2_000_000  # It takes several times as long as Polars.
SECONDS = int(data.window_holding(100, KEYS).total_seconds())
STATISTICS = {"mean": "avg", "std": "stddev_samp", "max": "max"}
JOB = f"""
def build(t):
    t.timestamp("ts")
    return {{name: getattr(t.prop("value"), name)("{SECONDS}s") for name in {list(STATISTICS)}}}
"""


def arguments(folder: Path, rows: int, kind: str) -> list[str]:
    """Write an input and the job. The third argument is the input, and the last the output."""
    frame, source = data.readings(rows, KEYS, key_type="str"), folder / f"in.{kind}"
    getattr(frame, f"write_{kind}")(source)
    (folder / "job.py").write_text(JOB)
    return ["run", f"{folder}/job.py", str(source), "--key", "key", "-o", f"{folder}/out.parquet"]


def with_polars(source: Path) -> Path:
    if source.suffix == ".csv":
        # With its format given, a time parses several times faster than in `scan_csv`.
        ts = pl.col("ts").str.to_datetime("%Y-%m-%dT%H:%M:%S%.f", time_unit="us", cache=False)
        frame = pl.scan_csv(source).with_columns(ts)
    else:
        frame = pl.scan_parquet(source)
    columns = {
        name: getattr(pl.col("value"), f"rolling_{name}_by")("ts", f"{SECONDS}s").over("key")
        for name in STATISTICS
    }
    output = source.with_name("polars.parquet")
    frame.select("key", "ts", **columns).sink_parquet(output, compression="snappy")
    return output


def with_duckdb(source: Path) -> Path:
    """Its rows stay in the order in which it makes them."""
    columns = ", ".join(f"{call}(value) OVER w AS {name}" for name, call in STATISTICS.items())
    reach = f"RANGE INTERVAL {SECONDS * 10**6 - 1} MICROSECONDS PRECEDING"
    output = source.with_name("duckdb.parquet")
    files = source / "*.parquet" if source.is_dir() else source
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        window = f"WINDOW w AS (PARTITION BY key ORDER BY ts {reach})"
        query = f"SELECT key, ts, {columns} FROM '{files}' {window}"
        connection.execute(f"COPY ({query}) TO '{output}'")
    return output


def compare(race: Race, command: list[str], rows: int, target: float | None) -> None:
    source, output = Path(command[2]), Path(command[-1])

    def ours() -> Path:
        app(command, standalone_mode=False)
        return output

    peers = {"Polars": lambda: with_polars(source)}
    if rows <= MOST_FOR_DUCKDB:
        peers["DuckDB"] = lambda: with_duckdb(source)
    race(
        ours,
        peers,
        rows=rows,
        target=target,
        answer=lambda path: pl.read_parquet(path).sort("ts"),
    )
    for path in output.parent.glob("*.*"):
        path.unlink()


@pytest.mark.headline
@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_files_keyed_statistics(
    race: Race, scaled: Callable[[int], int], tmp_path: Path, kind: str
) -> None:
    race.rounds = race.rounds or 2
    rows = scaled(20_000_000)
    compare(race, arguments(tmp_path, rows, kind), rows, target=2.5 if kind == "parquet" else 2)


@pytest.mark.headline
def test_files_small_parts(race: Race, scaled: Callable[[int], int], tmp_path: Path) -> None:
    command = arguments(tmp_path, rows := scaled(3_000_000), "parquet")
    (folder := tmp_path / "parts").mkdir()
    for number, part in enumerate(pl.read_parquet(command[2]).iter_slices(1_000)):
        part.write_parquet(folder / f"{number:06}.parquet")
    compare(race, [*command[:2], str(folder), *command[3:]], rows, target=None)


@pytest.mark.interface
@pytest.mark.parametrize("size", [100, 100_000, MOST_FOR_DUCKDB])
def test_files_sizes(race: Race, scaled: Callable[[int], int], tmp_path: Path, size: int) -> None:
    rows = min(size, scaled(size))
    compare(race, arguments(tmp_path, rows, "csv"), rows, target=None)


@pytest.mark.headline
def test_start_of_run(footprints: list[Footprint], tmp_path: Path) -> None:
    command = [sys.executable, "-m", "tflo", *arguments(tmp_path, 100, "parquet")]
    seconds = timeit.repeat(lambda: subprocess.run(command, check=True), number=1, repeat=6)
    footprints.append(Footprint("start_of_run", min(seconds), "s", most=1))


def greatest_size(command: list[str]) -> int:
    greatest = 0
    with psutil.Popen([sys.executable, "-m", "tflo", *command]) as process:
        while process.poll() is None:
            greatest = max(greatest, process.memory_info().rss)
            time.sleep(0.01)
    assert process.returncode == 0
    return greatest


@pytest.mark.headline
@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_files_memory(footprints: list[Footprint], rows: int, tmp_path: Path, kind: str) -> None:
    app(arguments(tmp_path, 1_000, kind), standalone_mode=False)  # The compiler is large too.
    small, large = (greatest_size(arguments(tmp_path, n, kind)) for n in (rows, 10 * rows))
    name = f"tflo run on ten times the {kind} input ({small >> 20} MB at first)"
    footprints.append(Footprint(name, large / small, "times the memory", 1.2))
