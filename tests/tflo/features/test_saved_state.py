"""Snapshots, copies and pickles hold the state of every over, side source and table."""

import copy
import random

import msgpack
import pytest

import tflo
from tests.interfaces import plain, restarted
from tests.memory_checks import checked_memory  # noqa: F401
from tests.tflo.execution.test_copies import COPIERS
from tests.tflo.features.jobs import alerts, arrivals, compiled, fraud, pay, pushed, query, report
from tests.tflo.snapshots.test_snapshot_damage import ODD_VALUES, ODD_WORDS, sealed
from tflo import OutOfOrderPolicy

BUFFER = OutOfOrderPolicy.Buffer("5s")
SETTINGS = {"drop": {"policy": OutOfOrderPolicy.Drop}, "buffer": {"policy": BUFFER, "ttl": "20s"}}
each_build = pytest.mark.parametrize("build", [fraud, alerts])
each_setting = pytest.mark.parametrize("options", SETTINGS.values(), ids=SETTINGS)


def arrivals_for(build, count):
    return arrivals(count, disorder=6, labels=build is fraud)


def to_the_end(graph, arrived):
    return pushed(graph, arrived) + plain(graph.flush())


@each_build
@each_setting
def test_a_restart_at_any_cut_changes_no_bit(build, options):
    arrived, draw = arrivals_for(build, 400), random.Random(0)
    graph, whole, rows = compiled(build, **options), compiled(build, **options), []
    for arrival in arrived:
        rows += pushed(graph, [arrival])
        if draw.random() < 0.15:
            stats = graph.stats
            graph = restarted(graph, build, "card", **options)
            assert graph.stats == stats
    assert repr(rows + plain(graph.flush())) == repr(to_the_end(whole, arrived))


@each_build
@pytest.mark.parametrize("copied", COPIERS.values(), ids=COPIERS)
def test_a_copy_has_all_the_state_and_shares_none(build, copied):
    arrived, graph = arrivals_for(build, 200), compiled(build, **SETTINGS["buffer"])
    pushed(graph, arrived[:100])
    twin = copied(graph)
    assert twin.peek({"card": "a", "shop": "s"}) == graph.peek({"card": "a", "shop": "s"})
    assert to_the_end(graph, arrived[100:]) == to_the_end(twin, arrived[100:])


def test_a_restore_replaces_the_keys_of_every_over():
    graph = compiled()
    empty = graph.snapshot()
    pushed(graph, arrivals(50))
    graph.peek(query(ts=10**6))
    graph.restore(empty)
    assert (graph.stats.keys, graph.stats.over_keys) == (0, 0)
    assert graph.peek(query()) == compiled().peek(query())


def test_snapshots_that_share_only_the_key_of_an_over_are_refused():
    graphs = [compiled(), compiled()]
    for graph, card in zip(graphs, "ab", strict=True):
        pushed(graph, [pay(card, "s")])
    with pytest.raises(tflo.SnapshotError):
        compiled().restore([graph.snapshot() for graph in graphs])


def test_a_buffered_side_record_needs_a_buffer():
    graph = compiled(policy=BUFFER)
    pushed(graph, [report()])
    with pytest.raises(tflo.SnapshotError, match=r"(?i)buffer"):
        compiled().restore(graph.snapshot())


def places_in(content):
    """Each value at any depth, as its container and its index there."""
    for index, value in content.items() if isinstance(content, dict) else enumerate(content):
        yield content, index
        if isinstance(value, dict | list) and index != "graph":
            yield from places_in(value)


def damage(content, draw):
    container, index = draw.choice(list(places_in(content)))
    old = container[index]
    if isinstance(old, bytes) and old and draw.random() < 0.85:
        at = draw.randrange(len(old))
        word = draw.choice(ODD_WORDS).to_bytes(8, "little", signed=True)
        at, new = draw.choice([(at, bytes([old[at] ^ 1])), (at - at % 8, word)])
        container[index] = old[:at] + new + old[at + len(new) :]
    elif draw.random() < 0.3:
        del container[index]
    else:
        container[index] = copy.deepcopy(draw.choice(ODD_VALUES + ODD_WORDS))


@each_build
def test_random_damage_is_refused_and_changes_nothing_or_leaves_a_graph_that_runs(build):
    arrived, graph = arrivals_for(build, 130), compiled(build, **SETTINGS["buffer"])
    pushed(graph, arrived[:100])
    sound, draw, refused = graph.snapshot(), random.Random(0), 0
    for _ in range(500):
        before, content = graph.snapshot(), msgpack.unpackb(sound)
        damage(content, draw)
        try:
            graph.restore(sealed(content))
        except tflo.SnapshotError:
            refused += 1
            assert graph.snapshot() == before
            continue
        try:
            graph.peek({"card": "a", "shop": "s"})
            pushed(graph, arrived[100:])
            graph.forget({"card": "a"})
            graph.snapshot()
            graph.flush()
        except (tflo.LimitError, tflo.GraphStateError):
            pass  # Another sample or sum is still some state. Only a stated limit may stop it.
        graph.restore(sound)
    assert refused > 150
