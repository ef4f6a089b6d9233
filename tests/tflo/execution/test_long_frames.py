"""A long frame uses block forms and threads. It must give the bits that short frames give."""

import numpy as np
import pytest

import tflo
from tests.memory_checks import assert_no_leak, checked_memory  # noqa: F401
from tests.operator_table import WINDOWED
from tests.operator_table.rows import COUNT
from tflo_ops import finance

SHORT = 9_000


def columns(rows, absent=()):
    rng = np.random.default_rng(rows)
    x, y = rng.normal(size=(2, rows))
    x[::977], x[500:700], x[3000] = -0.0, -0.0, 1e17
    x[rng.random(rows) < absent if isinstance(absent, float) else list(absent)] = np.nan
    return {"x": x, "c": y, "y": y, "ts": np.arange(rows), "k": rng.integers(50, size=rows)}


def in_frames(graph, data, cuts):
    bounds = zip([0, *cuts], [*cuts, None], strict=True)
    parts = [graph.run({n: v[a:b] for n, v in data.items()}, reasons=True) for a, b in bounds]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def assert_same_as_short_frames(build, data, cuts=(), threads=2, **options):
    long, short = (tflo.compile(build, threads=n, **options) for n in (threads, 1))
    got = in_frames(long, data, cuts)
    expected = in_frames(short, data, range(SHORT, len(data["x"]), SHORT))
    for name, column in expected.items():
        words = np.int64 if column.dtype == float else column.dtype
        assert np.array_equal(got[name].view(words), column.view(words)), name
    assert long.snapshot() == short.snapshot()
    assert_no_leak(long)


@pytest.mark.parametrize("absent", [0.0, 0.01, 0.5])
@pytest.mark.parametrize("window", [3, 8, 33, 100, 1000])
def test_every_count_window(window, absent):
    def build(t):
        t.timestamp("ts", unit="ms")
        rows = [row for row in WINDOWED if COUNT in row.forms]
        # Each has a window of its own, so one with no block form does not hold back the others.
        return {
            row.name: row.build(t, **{"window": window + n, "where": False, **row.example})
            for n, row in enumerate(rows)
        }

    assert_same_as_short_frames(build, columns(60_000, absent), cuts=[25_001])


def nested(t):
    x, y = t.prop("x"), t.prop("y")
    bands = finance.bbands(x, 7).upperband
    return {"a": (x.mean(12) - x.lag(5)).max(8) + bands + x.corr(y, 1 + 3) + x.detrend(12), "x": x}


@pytest.mark.parametrize("threads", [2, 4])
@pytest.mark.parametrize(
    "absent",
    [(), (0, 1, 2), (1000,), (50_000,), (240_000,), (300_000,), (449_999,), 0.01],
    ids=str,
)
def test_one_key_in_stretches(absent, threads):
    assert_same_as_short_frames(nested, columns(450_000, absent), cuts=[17], threads=threads)


def test_an_absent_sample_at_each_place_around_the_start_of_a_stretch():
    for place in range(107_000, 107_200, 3):
        data = columns(210_000, [place])
        assert_same_as_short_frames(lambda t: t.prop("x").mean(20).max(10), data)


@pytest.mark.parametrize("window", [1, 2, 20_000])
def test_the_shortest_windows_and_one_too_long_for_the_block_form(window):
    def build(t):
        return {"mean": t.prop("x").mean(window), "lag": t.prop("x").lag(window)}

    assert_same_as_short_frames(build, columns(450_000))


def test_a_long_mean_is_that_of_its_samples():
    data = columns(450_000)
    got = tflo.compile(lambda t: {"mean": t.prop("y").mean(50)}, threads=2).run(data)["mean"]
    expected = np.lib.stride_tricks.sliding_window_view(data["y"], 50).mean(axis=1)
    np.testing.assert_allclose(got[49:], expected, atol=1e-14)


@pytest.mark.parametrize("key", [None, "k"])
@pytest.mark.parametrize("count", [2, 30])
def test_stages_of_all_kinds(key, count):
    def build(t):
        t.timestamp("ts", unit="s")
        x, y = t.prop("x"), t.prop("y")
        features = {f"z{n}": (x - x.ema(n + 2)) / y.std(f"{n + 90}s") for n in range(count)}
        return features | {"sum": x + y, "same": x + y, "peak": abs(y).max(9), "x": x}

    assert_same_as_short_frames(build, columns(50_000, 0.01), key=key)
