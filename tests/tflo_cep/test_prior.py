"""Conditions that look back at what the match has taken."""

import random

import pytest

import tflo
from tests.interfaces import restarted
from tests.tflo_cep.letters import FEEDS, found, has, lettered, rows_of, spelled, taken
from tflo_cep import Pattern, prior


def numbered(pattern):
    def build(t):
        t.timestamp("ts", unit="ms")
        return pattern(t.prop("x"), t.field("letter"))

    return build


def repeat(same, within="10ms"):
    return Pattern("repeat").when(True).next(same).times(2).consecutive().within(within)


def rise(higher):
    return Pattern("rise").when(True).then_any(higher).times(1, 3).within("9ms")


def rebound(low, lower, higher):
    start = Pattern("rebound").when(low, name="top").then(lower).times(1, 2)
    return start.not_then(has("c")).then(higher).within("12ms")


def unbeaten(higher):
    return Pattern("unbeaten").when(has("a")).not_then(higher, within="4ms")


def above_last(e, m):
    return None not in (e.x, m.last().x) and e.x > m.last().x


def below_last(e, m):
    return None not in (e.x, m.last().x) and e.x < m.last().x


def above_top(e, m):
    return None not in (e.x, m.at("top")[-1].x) and e.x > m.at("top")[-1].x


repeats = lettered(lambda letter: repeat(letter == prior(letter)))

# Each pattern with `prior`, and the same with closures alone.
TWINS = {
    "label": (repeats, repeat(lambda e, m: e.letter == m.last().letter)),
    "number": (numbered(lambda x, _: rise(x > prior(x))), rise(above_last)),
    "negation": (numbered(lambda x, _: unbeaten(x > prior(x))), unbeaten(above_last)),
    "named-step": (
        numbered(lambda x, letter: rebound(letter == "a", x < prior(x), x > prior(x, "top"))),
        rebound(has("a"), below_last, above_top),
    ),
    "after-a-closure": (
        numbered(lambda x, _: rebound(has("a"), below_last, x > prior(x, step="top"))),
        rebound(has("a"), below_last, above_top),
    ),
}


@pytest.mark.parametrize("twin", TWINS)
def test_prior_is_what_a_closure_reads_from_the_match_across_feeds_and_restarts(twin):
    build, closures = TWINS[twin]
    draw = random.Random(twin)
    records = [
        {"k": k, "ts": ts, "letter": draw.choice("aabbbc"), "x": draw.choice([None, *range(9)])}
        for ts, k in enumerate(draw.choices("xy", k=40 * len(FEEDS)))
    ]
    graph, rows = tflo.compile(build, key="k"), []
    for part, feed in enumerate(FEEDS.values()):
        rows += feed(graph, records[40 * part : 40 * part + 40])
        graph = restarted(graph, build)
    assert len(rows) > 10
    assert rows + found(graph.flush()) == found(rows_of(lettered(lambda _: closures), records))


def test_three_identical_events():
    records = spelled("aaaabbcccddd", [0, 1, 2, 3, 4, 5, 6, 7, 15, 20, 25, 30])
    assert taken(rows_of(repeats, records)) == [(0, 1, 2), (1, 2, 3), (6, 7, 8)]


def test_missing_labels_are_not_identical():
    assert rows_of(repeats, spelled([None, None, None, "a", "a", None])) == []


def test_prior_of_a_step_that_was_left_out_is_absent():
    def after_optional(higher):
        return Pattern("p").when(has("a"), name="a").optional().next(higher).within("9ms")

    records = spelled("bab", x=[5, 1, 2])
    absent = numbered(lambda x, _: after_optional(x > prior(x, "a")))
    filled = numbered(lambda x, _: after_optional(x > prior(x, "a").fill(3.0)))
    assert taken(rows_of(absent, records)) == [(1, 2)]
    assert taken(rows_of(filled, records)) == [(0,), (1, 2)]


def test_prior_is_absent_until_something_is_taken():
    build = numbered(lambda x, _: Pattern("p").when(x > prior(x)).within("9ms"))
    assert rows_of(build, spelled("aaa", x=[1, 2, 3])) == []


def test_prior_of_a_window_is_its_value_at_that_record():
    build = numbered(lambda x, _: unbeaten(x > prior(x.sum(2))))
    records = spelled("babbbabbbb", x=[3, 1, 4, 0, 1, 1, 3, 0, 0, 0])
    assert taken(rows_of(build, records)) == [(1,)]


@pytest.mark.parametrize("feed", ["push", "through-list", "polars"])
@pytest.mark.parametrize("restart", [False, True])
def test_a_label_that_only_an_attempt_holds_outlives_twenty_thousand_others(feed, restart):
    build = lettered(lambda letter: repeat(letter == prior(letter), within="1h"))
    graph = tflo.compile(build, key="k")
    assert FEEDS[feed](graph, spelled(["rare", "rare"], [0, 0], k="slow")) == []
    for part in range(5):
        labels = [f"label {part} {n}" for n in range(5000)]
        assert FEEDS[feed](graph, spelled(labels, [1] * 5000, k="busy")) == []
    if restart:
        graph = restarted(graph, build)
    assert FEEDS[feed](graph, spelled(["rare"], [2], k="slow")) == [
        ("slow", 2, 0, 2, {"step_0": [0], "step_1": [1, 25_002]})
    ]
