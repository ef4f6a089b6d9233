"""Snapshots in the middle of a match."""

import copy
import dataclasses
import enum
import random
from datetime import UTC, datetime
from typing import NamedTuple

import msgpack
import numpy as np
import pytest

import tflo
from tests.interfaces import restarted
from tests.released.graphs import compiled, interrupted, records
from tests.tflo.snapshots.test_snapshot_damage import (
    damage_a_part_or_the_head,
    refusals,
    sealed,
    with_word,
    words_of,
)
from tests.tflo_cep.enumeration import Shape, Step
from tests.tflo_cep.letters import (
    FEEDS,
    a_then_b,
    build_of,
    found,
    has,
    lettered,
    rows_of,
    spelled,
)
from tflo_cep import Pattern

LAPSE = Shape((Step("when", "a"), Step("not_then", "b")), 10)


@pytest.mark.parametrize("feed", FEEDS.values(), ids=FEEDS)
def test_a_pending_negation_can_still_break_or_complete(feed):
    build = build_of(LAPSE)
    graph = tflo.compile(build, key="k")
    assert (
        feed(graph, spelled("a", [0], k="x", note="m") + spelled("a", [1], k="y", note="n")) == []
    )
    graph = restarted(graph, build)
    assert graph.push(spelled("b", [9], k="x")[0]) + graph.advance(10) == []
    rows = graph.advance(11)
    assert found(rows) == [("y", 11, 1, 1, {"s0": [1]})]
    assert rows[0].value.first().note == "n"


def test_fields_come_back_as_they_were():
    fields = {"at": datetime(2026, 1, 1, tzinfo=UTC), "raw": b"\0", "tree": {"a": [1, None, 2.5]}}
    record, graph = spelled("a")[0] | fields, tflo.compile(build_of(LAPSE), key="k")
    graph.push(record)
    (row,) = restarted(graph, build_of(LAPSE)).advance(10)
    assert dict(row.value.first()) == record


class Side(enum.Enum):
    BUY = 1


class Point(NamedTuple):
    side: Side


@dataclasses.dataclass
class Place:
    points: list[Point]


@pytest.mark.parametrize(
    "value", [Side.BUY, (Point(Side.BUY),), Place([Point(Side.BUY)]), {"a": {1}}, np.arange(3)]
)
def test_held_records_and_undelivered_matches_keep_whatever_a_store_keeps(value):
    graph = tflo.compile(build_of(LAPSE), key="k")
    for key in "xy":
        graph.push(spelled("a", [0], k=key)[0] | {"extra": value})
    graph = restarted(graph, build_of(LAPSE))
    first = next(tflo.stream([tflo.Tick(11)]).through(graph))
    (second,) = copy.deepcopy(graph).flush()
    assert repr(first.value.first().extra) == repr(second.value.first().extra) == repr(value)


def test_a_field_that_cannot_be_saved_fails_the_snapshot_and_nothing_else():
    graph, handle = tflo.compile(build_of(LAPSE), key="k"), object()
    graph.push(spelled("a", handle=[handle])[0])
    with pytest.raises((tflo.SnapshotError, TypeError), match=r"handle|object"):
        graph.snapshot()
    assert graph.advance(10)[0].value.first().handle is handle


def test_a_record_that_many_attempts_hold_is_saved_once():
    shape = Shape((Step("when", "a"), Step("then_any", "b"), Step("then", "c")))
    graph = tflo.compile(build_of(shape), key="k")
    FEEDS["push"](graph, spelled("aaaabbbb", note=[f"note {n}." for n in range(8)]))
    assert [graph.snapshot().count(b"note %d." % n) for n in range(8)] == [1] * 8


@pytest.mark.parametrize(
    "outputs",
    [
        a_then_b,
        lambda letter: a_then_b(letter).emit(lambda m: (m.first().ts, m.last().letter)),
        lambda letter: a_then_b(letter).emit(lambda m: m.first()),
        lambda letter: {"l": letter, "m": a_then_b(letter)},
    ],
    ids=["match", "emit", "emit-record", "beside-a-value"],
)
def test_a_snapshot_inside_through_holds_the_matches_not_yet_given(outputs):
    build, source = lettered(outputs), spelled("aaabaab")
    whole, graph = rows_of(build, source), tflo.compile(build, key="k")
    for given, _ in enumerate(tflo.stream(source).through(graph), 1):
        resumed = restarted(graph, build)
        assert list(tflo.stream(source[graph.stats.records :]).through(resumed)) == whole[given:]
    assert given == len(whole) >= 5


def test_a_frame_gives_pending_matches_first():
    build, source = lettered(a_then_b), spelled("aaabab")
    graph = tflo.compile(build, key="k")
    next(iter(tflo.stream(source).through(graph)))
    assert FEEDS["polars"](restarted(graph, build), source[4:]) == found(rows_of(build, source))[1:]


def test_the_fingerprint_covers_all_of_a_pattern_but_its_attempt_limit():
    def fingerprint(pattern):
        return tflo.compile(lettered(pattern), key="k").fingerprint()

    def start(letter):
        return Pattern("p").when(letter == "a")

    variants = [
        lambda c: start(c).then(c == "b"),
        lambda c: start(c).then(c == "c"),
        lambda c: start(c).then(c != "b"),
        lambda c: start(c).then(has("b")),
        lambda c: start(c).then(has("c")),
        lambda c: start(c).next(c == "b"),
        lambda c: start(c).then_any(c == "b"),
        lambda c: start(c).not_next(c == "b"),
        lambda c: start(c).then(c == "b", name="b"),
        lambda c: start(c).then(c == "b", within="1s"),
        lambda c: start(c).then(c == "b").within("1s"),
        lambda c: start(c).then(c == "b").within("2s"),
        lambda c: start(c).then(c == "b").optional(),
        lambda c: start(c).then(c == "b").times(2),
        lambda c: start(c).then(c == "b").times(2, None),
        lambda c: start(c).then(c == "b").times(2).consecutive(),
        lambda c: start(c).then(c == "b").after_match("skip_to_next"),
        lambda c: start(c).then(c == "b").emit(lambda m: m.start),
        lambda c: start(c).then(c == "b").emit(lambda m: m.end),
    ]
    assert len(set(map(fingerprint, variants))) == len(variants)
    assert fingerprint(lambda c: variants[0](c).max_attempts(5)) == fingerprint(variants[0])


def test_another_pattern_refuses_the_snapshot():
    snapshot = tflo.compile(build_of(LAPSE), key="k").snapshot()
    with pytest.raises(tflo.FingerprintMismatch):
        tflo.compile(build_of(LAPSE._replace(within=11)), key="k").restore(snapshot)


def nudge_attempts(content, draw):
    """Make an index, step or count of an attempt or its links into another plausible one."""
    (part,) = content["parts"]
    name = draw.choice(list(part["rings"]))
    index = draw.randrange(len(words_of(part, "rings", name)))
    with_word(part, "rings", name, index, lambda word: draw.randrange(-2, 12))


@pytest.mark.parametrize("harm", [damage_a_part_or_the_head, nudge_attempts])
def test_random_damage_is_refused_or_leaves_a_graph_that_runs(harm):
    source, count, _ = interrupted("v1-patterns")
    original, graph = msgpack.unpackb(source.snapshot()), compiled("v1-patterns")
    graph.restore(sealed(original))
    later = records()[count : count + 30]
    assert refusals(graph, original, harm, random.Random(4), later, 400) > 100
