"""Where patterns meet a ttl, each other, and many open attempts."""

import random

import pytest

import tflo
from tflo_cep import Pattern


def records(text):
    parts = (record.split() for record in text.split(","))
    return [{"k": key, "ts": int(ts), "a": letter} for key, ts, letter in parts]


def letter(wanted):
    return lambda e: e.a == wanted


def timed(name):
    return Pattern(name).timestamp("ts", unit="s")


def test_two_patterns_that_emit_one_value_keep_their_own_pending_matches():
    def build(t):
        p = timed("p").when(letter("A")).then(letter("B")).emit(lambda m: m.first().a == "A")
        q = timed("q").when(letter("C")).then(letter("B")).emit(lambda m: m.first().a == "C")
        return p, q

    graph, fresh = tflo.compile(build, key="k"), tflo.compile(build, key="k")
    next(tflo.stream(records("u 0 A, u 0 C, u 1 A, u 1 C, u 3 B")).through(graph))
    fresh.restore(graph.snapshot())
    assert fresh.flush() == [("u", 3, (True, True))]


def test_a_key_that_expires_gives_the_match_that_it_held_back():
    pattern = timed("p").when(lambda e: e.a in "xy").then(lambda e, m: e.a == m.first().a.upper())
    graph = tflo.compile(lambda t: pattern.after_match("skip_to_next"), key="k", ttl="10s")
    rows = list(tflo.stream(records("u 0 x, u 1 y, u 2 Y, v 100 z")).through(graph))
    assert [(row.ts, row.value.positions) for row in rows] == [(12, {"step_0": [1], "step_1": [2]})]


def test_a_funnel_counts_the_attempts_of_keys_that_expire():
    pattern = timed("p").when(letter("A")).then(letter("B"))
    funnel = pattern.funnel(records("u 0 A, v 100 A, u 200 A, u 201 B"), key="k", ttl="10s")
    assert (funnel.steps[0].reached, funnel.steps[0].open, funnel.matched) == (3, 2, 1)


@pytest.mark.parametrize("seed", range(5))
def test_the_next_record_is_seen_behind_many_open_attempts(seed):
    text = "".join(random.Random(seed).choices("ACxB", [40, 8, 8, 1], k=400))
    pattern = timed("p").when(letter("A")).not_next(letter("C")).then(letter("B")).within("90s")
    events = [{"ts": n, "a": a} for n, a in enumerate(text)]
    found = [(m.start, m.end) for m in tflo.stream(events).match_pattern(pattern)]
    starts = [n for n, a in enumerate(text) if a == "A" and text[n + 1 : n + 2] != "C"]
    ends = [text.find("B", n) for n in starts]
    assert sorted(found) == [
        (n, end) for n, end in zip(starts, ends, strict=True) if 0 < end - n < 90
    ]
