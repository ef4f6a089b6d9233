"""Frame in, frame out. tflo's time includes building the graph and encoding the keys."""

from collections.abc import Callable

import pytest

from benchmarks.data import KeyType, Spread, readings, window_holding
from benchmarks.frame_jobs import count_statistic, duration_statistic, keyed_statistics
from benchmarks.race import Race

STATISTICS = ["mean", "std", "max", "median"]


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
    race(*keyed_statistics(frame, window_holding(samples, keys)), rows=rows, target=4)


@pytest.mark.headline
@pytest.mark.parametrize("statistic", STATISTICS)
def test_duration(race: Race, rows: int, statistic: str) -> None:
    race(*duration_statistic(readings(rows), statistic, window_holding(100)), rows=rows, target=2)


@pytest.mark.headline
def test_count_mean(race: Race, rows: int) -> None:
    race(*count_statistic(readings(rows), "mean", 100), rows=rows, target=0.5)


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
@pytest.mark.parametrize("samples", [10, 100_000])
@pytest.mark.parametrize("statistic", ["mean", "max", "median"])
def test_window_count(race: Race, rows: int, statistic: str, samples: int) -> None:
    race(*count_statistic(readings(rows), statistic, samples), rows=rows)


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
