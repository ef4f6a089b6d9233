"""Frame in, frame out. tflo's time includes building the graph and encoding the keys."""

from collections.abc import Callable

import polars as pl
import pytest

import tflo
from benchmarks import frame_jobs
from benchmarks.answers import after_warm_up
from benchmarks.data import KeyType, Spread, in_library, readings, window_holding, with_gaps
from benchmarks.frame_jobs import count_statistic, duration_statistic, keyed_statistics
from benchmarks.race import Race

STATISTICS = ["mean", "std", "max", "median"]
COUNT_STATISTICS = ["mean", "std", "max"]


@pytest.mark.headline
@pytest.mark.parametrize(
    ("keys", "key_type", "samples"),
    [
        pytest.param(1_000, "int", 100, id="1000_int_keys"),
        pytest.param(1_000, "str", 100, id="1000_str_keys"),
        # Each key has only 20 rows, so a longer window would never lose a sample.
        pytest.param(100_000, "int", 10, id="100000_int_keys"),
    ],
)
def test_keyed(race: Race, rows: int, keys: int, key_type: KeyType, samples: int) -> None:
    frame = readings(rows, keys, key_type=key_type)
    race(*keyed_statistics(frame, window_holding(samples, keys)), rows=rows, target=7)


@pytest.mark.headline
@pytest.mark.parametrize("statistic", STATISTICS)
def test_duration(race: Race, rows: int, statistic: str) -> None:
    race(*duration_statistic(readings(rows), statistic, window_holding(100)), rows=rows, target=3)


@pytest.mark.headline
@pytest.mark.parametrize("statistic", COUNT_STATISTICS)
def test_count(race: Race, rows: int, statistic: str) -> None:
    job = count_statistic(readings(rows), statistic, 100)
    race(*job, rows=rows, target=1.5, answer=after_warm_up(100))


@pytest.mark.headline
def test_count_ema(race: Race, rows: int) -> None:
    # The libraries start from different values, which take this many rows to fade.
    job = frame_jobs.count_ema(readings(rows), 100)
    race(*job, rows=rows, target=0.9, answer=after_warm_up(900))


@pytest.mark.headline
def test_count_delta(race: Race, rows: int) -> None:
    race(*frame_jobs.count_delta(readings(rows), 100), rows=rows, target=0.7)


@pytest.mark.headline
def test_formula(race: Race, rows: int) -> None:
    race(*frame_jobs.formula(readings(rows)), rows=rows, target=1)


@pytest.mark.headline
@pytest.mark.parametrize("name", ["abs", "sqrt", "log"])
def test_keyed_function(race: Race, rows: int, name: str) -> None:
    race(*frame_jobs.keyed_function(readings(rows, 1_000), name), rows=rows, target=0.7)


@pytest.mark.parametrize(
    "library",
    [
        pytest.param("polars", marks=pytest.mark.headline),
        *(pytest.param(n, marks=pytest.mark.interface) for n in ("pandas", "pyarrow", "numpy")),
    ],
)
@pytest.mark.parametrize("job", ["keyed", "keyed_mean", "count_mean", "formula"])
def test_200_rows(race: Race, job: str, library: str) -> None:
    """One `run` of a graph that is compiled, and that has seen the same keys in earlier rows."""
    frame, x = readings(200, 10), pl.col("value")
    window = window_holding(5, 10)
    four, query = frame_jobs.four_statistics(frame, window)

    def keyed_mean(t: tflo.Builder) -> tflo.Expr:
        t.timestamp("ts")
        return t.prop("value").mean(window)

    build, peer = {
        "keyed": (four, query.collect),
        "keyed_mean": (
            keyed_mean,
            lambda: frame.select("key", "ts", x.rolling_mean_by("ts", window).over("key")),
        ),
        "count_mean": (
            lambda t: t.prop("value").mean(20),
            lambda: frame.select(x.rolling_mean(20)),
        ),
        "formula": (lambda t: t.prop("value") * 1.8 + 32, lambda: frame.select(x * 1.8 + 32)),
    }[job]
    earlier = in_library(frame.with_columns(pl.col("ts").dt.offset_by("-1d")), library)
    source, graphs = in_library(frame, library), []

    def prepare() -> None:
        graphs[:] = [tflo.compile(build, key="key" if job.startswith("keyed") else None)]
        graphs[0].run(earlier)

    race(
        lambda: graphs[0].run(source),
        {"Polars": peer},
        rows=len(frame),
        target=1 if library == "polars" else None,
        answer=after_warm_up(20),
        prepare=prepare,
    )


@pytest.mark.sweep
@pytest.mark.parametrize(("length", "keys"), [(1_000, 10), (20_000_000, 1_000)], ids=["1k", "20M"])
def test_size_keyed(race: Race, scaled: Callable[[int], int], length: int, keys: int) -> None:
    frame = readings(scaled(length), keys)
    race(*keyed_statistics(frame, window_holding(100, keys)), rows=len(frame))


@pytest.mark.sweep
@pytest.mark.parametrize("length", [1_000, 20_000_000], ids=["1k", "20M"])
def test_size_duration_mean(race: Race, scaled: Callable[[int], int], length: int) -> None:
    frame = readings(scaled(length))
    race(*duration_statistic(frame, "mean", window_holding(100)), rows=len(frame))


@pytest.mark.sweep
@pytest.mark.parametrize("keys", [1_000, 100_000])
@pytest.mark.parametrize("spread", ["zipf", "one_hot"])
def test_skew_keyed(race: Race, rows: int, spread: Spread, keys: int) -> None:
    frame = readings(rows, keys, spread=spread)
    race(*keyed_statistics(frame, window_holding(100, 1_000)), rows=rows)


@pytest.mark.sweep
@pytest.mark.parametrize(("samples", "keys"), [(10, 1_000), (100_000, 10)], ids=["10", "100000"])
def test_window_keyed(race: Race, rows: int, samples: int, keys: int) -> None:
    race(*keyed_statistics(readings(rows, keys), window_holding(samples, keys)), rows=rows)


@pytest.mark.sweep
@pytest.mark.parametrize("samples", [10, 100_000])
@pytest.mark.parametrize("statistic", STATISTICS)
def test_window_duration(race: Race, rows: int, statistic: str, samples: int) -> None:
    race(*duration_statistic(readings(rows), statistic, window_holding(samples)), rows=rows)


@pytest.mark.sweep
@pytest.mark.parametrize("samples", [3, 10, 100_000])
@pytest.mark.parametrize("statistic", STATISTICS)
def test_window_count(race: Race, rows: int, statistic: str, samples: int) -> None:
    samples = min(samples, rows // 2)  # A small --scale would leave no row with a full window.
    job = count_statistic(readings(rows), statistic, samples)
    race(*job, rows=rows, answer=after_warm_up(samples))


@pytest.mark.sweep
@pytest.mark.parametrize("percent", [1, 50])
@pytest.mark.parametrize("statistic", COUNT_STATISTICS)
def test_absent_count(race: Race, rows: int, statistic: str, percent: int) -> None:
    frame = with_gaps(readings(rows), percent / 100)
    job = frame_jobs.count_statistic_with_gaps(frame, statistic, 100)
    race(*job, rows=rows, answer=after_warm_up(300))


@pytest.mark.sweep
@pytest.mark.parametrize(("keys", "samples"), [(10, 100), (1_000, 100), (100_000, 10)])
@pytest.mark.parametrize("statistic", COUNT_STATISTICS)
def test_keyed_count(race: Race, rows: int, statistic: str, keys: int, samples: int) -> None:
    race(*frame_jobs.keyed_count_statistic(readings(rows, keys), statistic, samples), rows=rows)


@pytest.mark.interface
@pytest.mark.parametrize("time", ["datetime", "numeric"])
@pytest.mark.parametrize("library", ["polars", "pandas", "pyarrow", "numpy"])
def test_frame(race: Race, rows: int, library: str, time: str) -> None:
    frame, window = readings(rows, 1_000), window_holding(100, 1_000)
    job = keyed_statistics(frame, window, library=library, numeric_time=time == "numeric")
    race(*job, rows=rows)


@pytest.mark.interface
@pytest.mark.parametrize(
    ("library", "key_type"),
    [
        ("polars", "categorical"),
        ("pandas", "str"),
        ("pandas", "categorical"),
        ("pyarrow", "str"),
        ("pyarrow", "categorical"),
        ("numpy", "str"),
    ],
)
def test_frame_keys(race: Race, rows: int, library: str, key_type: KeyType) -> None:
    frame = readings(rows, 1_000, key_type=key_type)
    race(*keyed_statistics(frame, window_holding(100, 1_000), library=library), rows=rows)
