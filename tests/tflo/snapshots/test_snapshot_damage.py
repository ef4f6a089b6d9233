"""Snapshots whose checksum is right and whose content is not."""

import contextlib
import copy
import hashlib
import random

import msgpack
import numpy as np
import pytest

import tflo
from tests.memory_checks import checked_memory  # noqa: F401
from tests.released.graphs import ALL_GRAPHS, FOLDER, GRAPHS, compiled, records
from tflo.serialization import codec

NAME = "v1-streams"
ODD_WORDS = [0, 1, -1, 2, 7, 2**31, 2**40, 2**62, 2**63 - 1, -(2**63), 0x7FF8 << 48, 0x7FF0 << 48]
ODD_VALUES = [None, True, -1, 2**63, 1.5, "text", b"", b"\xc1", b"\x90", [], [[]], {}, {"a": 1}]


def content_of(name):
    return msgpack.unpackb((FOLDER / f"{name}.snapshot").read_bytes())


def sealed(content):
    body = msgpack.packb({**content, "checksum": bytes(32)})[:-32]
    return body + hashlib.sha256(body).digest()


def words_of(content, part, name):
    data = content[part][name]
    width = len(data) // (len(content["columns"]["last"]) // 8) if part == "columns" else 8
    return np.frombuffer(data, f"<i{width}").astype("<i8")


def with_word(content, part, name, index, change):
    words = words_of(content, part, name)
    words[index] = change(int(words[index]))
    content[part][name] = words.tobytes()


def column(content, suffix, part="columns"):
    return next(name for name in content[part] if name.endswith(suffix))


def change_word(part, suffix, change, index=0):
    return lambda content: with_word(content, part, column(content, suffix, part), index, change)


def keys(change):
    def mutate(content):
        content["keys"] = codec.pack_keys(change(list(codec.unpack_keys(content["keys"]))))

    return mutate


INCONSISTENT = {
    "a later version": lambda content: content.update(version=3),
    "a key twice": keys(lambda keys: [keys[1], *keys[1:]]),
    "a key too few": keys(lambda keys: keys[1:]),
    "a float key": keys(lambda keys: [1.5, *keys[1:]]),
    "no labels": lambda content: content.update(labels=codec.pack_keys([])),
    "a column too few": lambda content: content["columns"].popitem(),
    "a column too many": lambda content: content["columns"].update(extra=b""),
    "an oversized ring": change_word("columns", "ring.end", lambda end: 2**50),
    "a ring that ends before its head": change_word("columns", "ring.end", lambda end: -1),
    "a flip outside the ring": change_word("columns", "samples.flip", lambda flip: flip + 1000),
    "a tail outside the ring": change_word("columns", "samples.tail", lambda tail: tail + 1),
    "an infinite sample": change_word("rings", "samples.ring", lambda x: 0x7FF0 << 48),
    "a sample from the future": change_word("rings", "samples.ring", lambda ts: 2**62, index=1),
    "a key from the future": change_word("columns", "last", lambda ts: 2**62),
    "a wrong count": change_word("columns", "extent.count", lambda count: -1),
    "a bool of 2": change_word("columns", "state.on", lambda on: 2),
    "a timer of no step": change_word("columns", "timers.order", lambda order: 2**50),
    "a timer's id twice": change_word("rings", "timers.pending", lambda id_: 2**40),
    "a buffered record of no key": change_word("waiting", "key", lambda key: 99),
    "a buffered record behind the clock": change_word("waiting", "time", lambda ts: 0),
    "a clock ahead of the latest time": lambda content: content["counters"].update(clock=2**62),
    "a negative count": lambda content: content["counters"].update(records=-1),
    "a row of another shape": lambda content: content.update(rows=codec.pack([("a", None, [1.0])])),
}


def test_sealing_again_changes_nothing():
    assert sealed(content_of(NAME)) == (FOLDER / f"{NAME}.snapshot").read_bytes()


@pytest.mark.parametrize("fault", INCONSISTENT)
def test_an_inconsistent_snapshot_is_refused_and_changes_nothing(fault):
    graph, content = compiled(NAME), content_of(NAME)
    graph.push(records()[0])
    before = graph.snapshot()
    INCONSISTENT[fault](content)
    with pytest.raises(tflo.SnapshotError):
        graph.restore(sealed(content))
    assert graph.snapshot() == before


def damage(content, draw):
    part = draw.choice(["columns"] * 6 + ["rings"] * 3 + ["waiting", "counters", *content])
    if not isinstance(content[part], dict) or not content[part] or draw.random() < 0.05:
        old = content[part]
        flip = isinstance(old, bytes) and old and draw.random() < 0.7
        at = draw.randrange(len(old)) if flip else 0
        new = old[:at] + draw.randbytes(1) + old[at + 1 :] if flip else draw.choice(ODD_VALUES)
        content[part] = new
        return
    name = draw.choice(list(content[part]))
    words = content[part][name]
    if isinstance(words, bytes) and words and draw.random() < 0.9:
        step, odd = draw.choice([-2, -1, 1, 2, 0, 0]), draw.choice(ODD_WORDS)
        index = draw.randrange(len(words_of(content, part, name)))
        with_word(content, part, name, index, lambda word: word ^ abs(step) if step else odd)
    else:
        content[part][name] = draw.choice(ODD_VALUES + ODD_WORDS)


def refusals(graph, original, harm, draw, later, count):
    """How many harmed copies of a snapshot are refused. The others must take later records."""
    refused = 0
    for _ in range(count):
        content = copy.deepcopy(original)
        harm(content, draw)
        try:
            graph.restore(sealed(content))
        except tflo.SnapshotError:
            refused += 1
            continue
        # Another sample or sum is still some state. Only a stated limit may stop it.
        with contextlib.suppress(tflo.LimitError, tflo.GraphStateError):
            list(tflo.stream(later).through(graph))
            graph.snapshot()
            graph.flush()
    return refused


@pytest.mark.parametrize("name", GRAPHS)
def test_random_damage_is_refused_or_leaves_a_graph_that_runs(name):
    draw, later = random.Random(name), records()[100:130]
    assert refusals(compiled(name), content_of(name), damage, draw, later, 600) > 200


def damage_a_part_or_the_head(content, draw):
    part = draw.choice(content["parts"])
    if draw.random() < 0.4:
        name = draw.choice([name for name in content if name not in ("parts", "checksum")])
        old = content[name]
        if isinstance(old, list | dict) and old and draw.random() < 0.8:
            place = draw.choice(list(old) if isinstance(old, dict) else range(len(old)))
            old[place] = draw.choice(ODD_VALUES + ODD_WORDS)
        else:
            content[name] = draw.choice(ODD_VALUES)
    elif draw.random() < 0.2:
        part[draw.choice(list(part))] = draw.choice(ODD_VALUES)
    else:
        damage(shown := part | {name: content[name] for name in ("waiting", "counters")}, draw)
        part |= {name: shown[name] for name in part}


@pytest.mark.parametrize("name", sorted(ALL_GRAPHS.keys() - GRAPHS.keys()))
def test_random_damage_to_format_2_is_refused_or_leaves_a_graph_that_runs(name):
    draw, later, harm = random.Random(name), records()[100:130], damage_a_part_or_the_head
    assert refusals(compiled(name), content_of(name), harm, draw, later, 400) > 150


def test_a_part_that_is_there_twice_is_refused():
    content = content_of("v2-streams")
    content["parts"] *= 2
    with pytest.raises(tflo.SnapshotError, match="has state twice"):
        compiled("v2-streams").restore(sealed(content))
