"""Frames that are long enough for threads, and streams whose keys come and go."""

import numpy as np
import polars as pl
import pytest

from tests.interfaces import restarted
from tests.memory_checks import assert_no_leak, checked_memory  # noqa: F401
from tests.tflo.features.jobs import alerts, arrivals, compiled, framed, fraud, pushed
from tests.tflo.features.model import merged
from tflo import Absent, OutOfOrderPolicy

SETTINGS = {
    "plain": {"policy": OutOfOrderPolicy.Drop},
    "ttl": {"policy": OutOfOrderPolicy.Clamp("1s"), "ttl": "20s"},
    "buffer": {"policy": OutOfOrderPolicy.Buffer("2s")},
}


@pytest.fixture(scope="module")
def arrived():
    """About 60,000 main records, with one card and one shop much the busiest."""
    cards = [f"card {n}" for n in range(60)] + ["busy"] * 30
    return arrivals(95_000, disorder=3, cards=cards, shops=[*"abcdefghij", *["busy"] * 5])


@pytest.mark.parametrize("setting", ["plain", "ttl"])
def test_a_long_frame_equals_the_pushes_on_any_number_of_threads(arrived, setting):
    rows = pushed(compiled(**SETTINGS[setting]), merged(arrived))
    for threads in (1, 2):
        result = compiled(threads=threads, **SETTINGS[setting]).run(**framed(arrived))
        for name in rows[0][2]:
            expected = [None if isinstance(v[name], Absent) else v[name] for _, _, v in rows]
            assert result[name].to_list() == expected, (name, threads)


@pytest.mark.parametrize("build", [fraud, alerts])
@pytest.mark.parametrize("options", SETTINGS.values(), ids=SETTINGS)
def test_threads_change_no_bit_of_the_rows_or_the_state(arrived, build, options):
    arrived = [one for one in arrived if build is fraud or one[0] != "labels"]
    first, second = framed(arrived[:45_000]), framed(arrived[45_000:])

    def results(threads):
        graph = compiled(build, threads=threads, **options)
        before = graph.run(**first, reasons=True)
        graph = restarted(graph, build, "card", threads=threads, **options)
        return before.vstack(graph.run(**second, reasons=True, flush=True)), graph.stats

    (alone, stats), (shared, shared_stats) = results(1), results(2)
    assert shared.equals(alone)
    assert shared_stats == stats


@pytest.mark.parametrize("threads", [1, 2])
def test_many_queries_get_what_each_record_got_before_it_came(arrived, threads):
    payments = framed(arrived)["frame"].drop_nulls().sort("ts").unique("ts", maintain_order=True)
    own = compiled().run(payments).with_columns(payments["amount"])
    order = np.random.default_rng(0).permutation(payments.height)
    queries = payments.drop("amount")[order]
    for inclusive, unseen in [(True, 0), (False, pl.col("amount"))]:
        result = compiled(threads=threads).run(payments, at=queries, inclusive=inclusive)
        expected = own[order].select(pl.col("spent", "shop_spent") - unseen)
        assert result.select("spent", "shop_spent").equals(expected)


def test_each_row_of_a_long_peek_is_answered_by_itself(arrived):
    graph = compiled(threads=2, **SETTINGS["plain"])
    graph.run(**framed(arrived[:2000]))
    asked, before = framed(arrived[2000:2100])["frame"], graph.snapshot()
    assert graph.peek(pl.concat([asked] * 1000)).equals(pl.concat([graph.peek(asked)] * 1000))
    assert graph.snapshot() == before
    assert_no_leak(graph)


@pytest.mark.parametrize("kind", [int, str])
@pytest.mark.parametrize("with_sources", [False, True])
def test_memory_is_flat_under_a_ttl_while_keys_come_and_go(kind, with_sources):
    graph, size, sizes = compiled(ttl="20s", threads=1), 5000, []
    for start in range(0, 30 * size, size):
        n = np.arange(start, start + size)
        keys, ones = (n // 2 + 10**9).astype(kind), np.ones(size)
        others = (n + 2 * 10**9).astype(kind)
        sources = {
            "labels": {"shop": others, "ts": n, "fraud": ones},
            "reports": {"card": others, "ts": n, "risk": ones},
        }
        payments = {"card": keys, "shop": keys, "ts": n, "amount": ones}
        graph.run(payments, sources=sources if with_sources else None)
        sizes.append((graph.stats.bytes, len(graph.snapshot())))
    # The last 21 seconds have 11 keys in the main records, and 21 in each side source's.
    each = 11 + 21 * with_sources
    assert (graph.stats.keys, graph.stats.over_keys) == (each, each + 11 + 1)
    assert (np.max(sizes[15:], axis=0) <= 1.1 * np.max(sizes[:15], axis=0)).all()
