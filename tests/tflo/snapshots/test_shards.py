"""Shards that each see the whole stream give its rows between them, also after a restart."""

import pytest

import tflo
from tests.event_cases import MIXED
from tests.graphs import recent_sum, record, session_sums, ys
from tests.interfaces import FEEDS, INTERFACES, bits, plain
from tests.table_cases import delayed, seeded_stream
from tflo import HashShard, OutOfOrderPolicy

KEYS = [f"key {i}" for i in range(12)]
mixed = MIXED.build(MIXED.with_window(20))


class Only:
    def __init__(self, *keys):
        self.keys = keys

    def owns(self, key):
        return key in self.keys


def owned(router, rows):
    return bits(row for row in rows if router.owns(row[0]))


@pytest.mark.parametrize("interface", INTERFACES.values(), ids=INTERFACES)
@pytest.mark.parametrize("build", [recent_sum, mixed], ids=["values", "timers"])
def test_a_shard_gives_the_rows_of_its_keys(interface, build):
    records, router = seeded_stream(200, KEYS), HashShard(1, 3)
    expected = owned(router, INTERFACES["push"](build, records))
    assert expected
    assert bits(interface(build, records, router=router)) == expected


@pytest.mark.parametrize("feed", FEEDS.values(), ids=FEEDS)
def test_a_record_that_is_not_owned_moves_the_clock_is_counted_and_is_never_late(feed):
    graph = tflo.compile(session_sums, key="k", router=Only("a"))
    assert feed(graph, [record("a", 0), record("b", 11), record("b", 2)]) == [("a", 10, {"y": 1.0})]
    assert (graph.stats.records, graph.stats.late, graph.stats.keys) == (3, 0, 1)
    with pytest.raises(tflo.OutOfOrderError):
        feed(graph, [record("a", 10)])


SETTINGS = {
    "plain": {},
    "own-clocks": {"clock": "key"},
    "buffer": {"policy": OutOfOrderPolicy.Buffer("8ms")},
}


@pytest.mark.parametrize(("before", "after"), [(1, 3), (3, 1), (2, 5), (4, 3)])
@pytest.mark.parametrize("setting", SETTINGS)
def test_n_shards_restart_as_m(before, after, setting):
    def shard(router):
        return tflo.compile(mixed, key="k", router=router, **SETTINGS[setting])

    records = delayed(seeded_stream(300, KEYS), 8 if setting == "buffer" else 0)
    whole, old = shard(tflo.LocalShard()), [shard(HashShard(i, before)) for i in range(before)]
    for graph in (whole, *old):
        FEEDS["push"](graph, records[:170])
    snapshots = [graph.snapshot(cursor=i) for i, graph in enumerate(old)]
    expected = FEEDS["push"](whole, records[170:]) + plain(whole.flush())

    for router in (HashShard(i, after) for i in range(after)):
        graph = shard(router)
        assert graph.restore(snapshots) == list(range(before))
        rows = FEEDS["polars"](graph, records[170:]) + plain(graph.flush())
        assert bits(rows) == owned(router, expected)


def snapshot_of(*records):
    graph = tflo.compile(session_sums, key="k")
    FEEDS["push"](graph, records)
    return graph.snapshot()


def test_restore_keeps_only_the_owned_keys_and_their_timers():
    graph = tflo.compile(session_sums, key="k", router=Only("b"))
    graph.restore(snapshot_of(record("a", 0), record("b", 1), record("c", 2)))
    assert (graph.stats.keys, graph.stats.timers) == (1, 1)
    assert plain(graph.advance(99)) == [("b", 11, {"y": 1.0})]


def test_several_snapshots_restore_with_the_earliest_of_their_clocks():
    graph = tflo.compile(session_sums, key="k", policy=OutOfOrderPolicy.Drop)
    graph.restore([snapshot_of(record("a", 100)), snapshot_of(record("b", 50))])
    FEEDS["push"](graph, [record("b", 49), record("b", 50)])
    assert graph.stats.late == 1
    assert plain(graph.advance(200)) == [("b", 60, {"y": 2.0}), ("a", 110, {"y": 1.0})]


def test_a_key_from_a_shard_that_was_ahead_still_may_not_go_back():
    graph = tflo.compile(session_sums, key="k", policy=OutOfOrderPolicy.Drop)
    graph.restore([snapshot_of(record("a", 100)), snapshot_of(record("b", 50))])
    graph.push(record("a", 99))
    assert graph.stats.late == 1
    assert ys(graph.advance(200)) == [1.0, 1.0]


def test_snapshots_that_share_a_key_are_refused_and_change_nothing():
    graph = tflo.compile(session_sums, key="k")
    graph.push(record("mine", 0))
    with pytest.raises(tflo.SnapshotError, match=r"twice|both|overlap|disjoint"):
        graph.restore([snapshot_of(record("a", 0), record("b", 0)), snapshot_of(record("b", 1))])
    assert plain(graph.flush()) == [("mine", 0, {"y": 1.0})]


@pytest.mark.parametrize("keys", [(7, "7"), ("7", 7), (("a", 7), ("a", "7"))])
def test_snapshots_with_keys_that_look_alike_are_refused(keys):
    graphs = [tflo.compile(recent_sum, key="k") for _ in range(3)]
    for graph, key in zip(graphs, [*keys, "8"], strict=True):
        graph.push(record(key))
    first, second, other = (graph.snapshot() for graph in graphs)
    with pytest.raises(tflo.SnapshotError, match="looks the same"):
        graphs[0].restore([first, second])
    graphs[0].restore([first, other])
