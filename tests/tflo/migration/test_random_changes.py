"""Random pairs of graphs migrate as the model says, and go on as a whole run does."""

import random
from typing import NamedTuple

import pytest

from tests.memory_checks import assert_no_leak, checked_memory  # noqa: F401
from tests.tflo.migration import model
from tests.tflo.migration.jobs import WARMING, fed, irregular, near, words
from tflo import Absent, OutOfOrderPolicy

SETTINGS = [
    {"policy": OutOfOrderPolicy.Error},
    {"policy": OutOfOrderPolicy.Buffer("6ms")},
    {"policy": OutOfOrderPolicy.Drop, "ttl": "50ms"},
    {"policy": OutOfOrderPolicy.Buffer("4ms"), "ttl": "50ms"},
    {"policy": OutOfOrderPolicy.Clamp("3ms")},
]
LIMITS = [{"card": card, "limit": float(n)} for n, card in enumerate("abc")]
each_seed = pytest.mark.parametrize("seed", range(15))


class Part(NamedTuple):
    """The input of one call."""

    records: list
    sources: dict

    @classmethod
    def of(cls, arrived, **tables):
        main = [record for n, record in enumerate(arrived) if n % 4]
        return cls(main, {"quotes": arrived[::4], **tables})

    @property
    def latest(self):
        return max(r["ts"] for r in self.records + self.sources["quotes"] if r["card"] is not None)


class Change:
    """An old graph that has run the first part of a stream, and a new one that has its state."""

    def __init__(self, seed):
        draw, self.options = random.Random(seed), SETTINGS[seed % len(SETTINGS)]
        self.old, self.new, self.newest = model.versions(draw, 3)
        is_strict = self.options["policy"] is OutOfOrderPolicy.Error
        arrived, cut = irregular(450, seed, 0 if is_strict else 6), draw.randrange(150, 250)
        arrived[cut - 1] |= {"card": "a", "ts": max(record["ts"] for record in arrived[:cut])}
        self.before, self.after = Part.of(arrived[:cut], limits=LIMITS), Part.of(arrived[cut:])
        self.snapshot = self.having_run(self.old).snapshot()
        self.graph = self.migrated(self.new, self.snapshot)

    def having_run(self, features):
        graph = model.graph_of(features, **self.options)
        fed(graph, *self.before)
        return graph

    def migrated(self, features, snapshot):
        graph = model.graph_of(features, **self.options)
        graph.restore(snapshot, migrate=True)
        return graph

    def rest(self, graph):
        """Each output's ticks, by key. The order of tied timers depends on the other outputs."""
        ticks = fed(graph, *self.after, flush=True)
        return {name: sorted(own, key=lambda tick: tick[0] or "") for name, own in ticks.items()}


def assert_fresh_is_never_wrong(feature, change, ticks, whole):
    latest, wait = change.before.latest, model.wait(feature, change.old)
    if feature.operator == "tumbling":
        assert ticks == near([tick for tick in whole if tick[2].start > latest]), feature
    elif wait is not None:
        # A clamped record runs at a later time than its row shows.
        slack = 3 * (change.options["policy"] == OutOfOrderPolicy.Clamp("3ms"))
        for (_, ts, value), (_, _, right) in zip(ticks, whole, strict=True):
            assert value == near(right) or (value is WARMING and ts <= latest + wait), (feature, ts)
            if ts + slack < latest + int(wait) - _rounding_of_edges(feature):
                assert isinstance(value, Absent), (feature, ts)
    elif feature.operator in model.SLIDING and model.wait(feature.input, change.old) == 0:
        for (_, ts, value), (_, _, right) in zip(ticks, whole, strict=True):
            assert value is WARMING or value == near(right), (feature, ts)


def _rounding_of_edges(feature):
    """How much nearer than its reach the far edge may be, with a resolution."""
    return feature.get("resolution", model.ms(0)) / model.ms(1)


def assert_goes_on_rightly(change, graph):
    ticks, whole = change.rest(graph), change.rest(change.having_run(change.new))
    for feature in change.new:
        name, word = repr(feature), model.word(feature, change.old)
        if word == "kept":
            assert repr(ticks[name]) == repr(whole[name]), feature
        elif word == "rebuilt":
            assert ticks[name] == near(whole[name]), feature
        else:
            assert_fresh_is_never_wrong(feature, change, ticks[name], whole[name])
    assert_no_leak(graph)


@each_seed
def test_compare_gives_the_words_of_the_table(seed):
    change = Change(seed)
    expected = {repr(feature): model.word(feature, change.old) for feature in change.new}
    assert words(change.graph, change.snapshot) == expected


@each_seed
def test_kept_and_rebuilt_outputs_equal_a_whole_run_and_fresh_ones_are_never_wrong(seed):
    change = Change(seed)
    assert_goes_on_rightly(change, change.graph)


@each_seed
def test_a_migrated_graph_goes_on_bit_for_bit_across_a_snapshot(seed):
    change = Change(seed)
    restarted = model.graph_of(change.new[::-1], **change.options)
    restarted.restore(change.graph.snapshot())
    assert restarted.stats == change.graph.stats
    assert change.rest(restarted) == change.rest(change.graph)


@each_seed
def test_a_second_migration_does_not_take_a_waiting_window_for_a_full_one(seed):
    change = Change(seed)
    ticks = change.rest(change.migrated(change.newest, change.graph.snapshot()))
    whole = change.rest(change.having_run(change.newest))
    for feature in change.newest:
        if all(link.is_timed for link in feature.chain):
            end = change.before.latest + sum(link.reach for link in feature.chain)
            pairs = zip(ticks[repr(feature)], whole[repr(feature)], strict=True)
            for (_, ts, value), (_, _, right) in pairs:
                assert value == near(right) or (value is WARMING and ts <= end), (feature, ts)


@each_seed
def test_warmed_outputs_equal_a_whole_run_and_the_others_are_untouched(seed):
    change = Change(seed)
    unwarmed = change.migrated(change.new, change.snapshot)
    change.graph.warm(change.before.records, sources=change.before.sources)
    assert change.graph.stats.records == unwarmed.stats.records
    assert change.graph.stats.late == unwarmed.stats.late

    ticks, cold = change.rest(change.graph), change.rest(unwarmed)
    whole = change.rest(change.having_run(change.new))
    for feature in change.new:
        name = repr(feature)
        if model.word(feature, change.old) == "fresh":
            assert ticks[name] == near(whole[name]), feature
        else:
            assert repr(ticks[name]) == repr(cold[name]), feature
    assert_no_leak(change.graph)
