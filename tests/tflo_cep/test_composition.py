"""Patterns among the other nodes of a graph."""

import pytest

import tflo
from tests.frames import columns_of
from tests.graphs import ticked
from tests.interfaces import restarted
from tests.tflo_cep.letters import (
    FEEDS,
    a_then_b,
    found,
    frame_of,
    lettered,
    rows_of,
    spelled,
    taken,
)
from tflo_cep import Pattern


def both(outputs):
    def build(t):
        t.timestamp("ts", unit="ms")
        return outputs(t.prop("x"), t.field("letter"))

    return build


def everywhere(build, records):
    """The rows, which a restart after every record must not change."""
    graph, rows = tflo.compile(build, key="k"), []
    for record in records:
        rows += graph.push(record)
        graph = restarted(graph, build)
    rows += graph.flush()
    assert rows == rows_of(build, records)
    return rows


def matches_everywhere(build, records):
    rows = everywhere(build, records)
    for feed in FEEDS.values():
        graph = tflo.compile(build, key="k")
        assert feed(graph, records) + found(graph.flush()) == found(rows)
    return rows


def test_a_window_and_a_detector_as_conditions():
    build = both(lambda x, _: Pattern("p").when(x.mean(2) > 4).then(x.cross_under(2)).within("9ms"))
    # The mean is warming up at 9, and the second 1 is below the level but does not cross it.
    records = spelled("aaaaaaa", x=[9, 3, 1, 1, 9, 0, 0])
    assert sorted(taken(matches_everywhere(build, records))) == [(1, 2), (4, 5)]


def test_a_timers_event_is_taken_with_no_position():
    build = both(
        lambda x, letter: Pattern("p").when(letter == "a").then(x.silence("5ms")).within("20ms")
    )
    (row,) = everywhere(build, spelled("abb", [0, 2, 30], x=[1, 1, 1]))
    assert found([row]) == [("k", 7, 0, 7, {"step_0": [0], "step_1": [None]})]
    assert dict(row.value.last()) == {"ts": 7}
    frame = frame_of("polars", spelled("abb", [0, 2, 30], x=[1, 1, 1]))
    assert tflo.compile(build, key="k").run(frame)["step_1"].to_list() == [[None]]


def test_a_timers_step_is_not_the_next_record_and_satisfies_no_value():
    def outputs(x, letter):
        pattern = Pattern("p").when(letter == "a").next(True).not_then(x.silence("5ms"))
        return pattern.then(letter == "b").within("50ms")

    records = spelled("acbacb", [0, 10, 11, 12, 13, 20], x=[1] * 6)
    assert taken(matches_everywhere(both(outputs), records)) == [(0, 1, 2)]


def test_a_closing_window_starts_an_attempt():
    build = both(
        lambda x, letter: Pattern("p").when(x.tumbling("10ms")).next(letter == "b").within("5ms")
    )
    rows = everywhere(build, spelled("abab", [1, 10, 20, 21], x=[1] * 4))
    assert found(rows) == [("k", 10, 10, 10, {"step_0": [None], "step_1": [1]})]


def test_a_match_feeds_a_window():
    def outputs(x, letter):
        ab = a_then_b(letter)
        return {"at": x.at(ab).sum("4ms"), "where": x.sum("4ms", where=ab), "hit": ab.matched()}

    records = spelled("abcabc", x=[1, 2, 4, 8, 16, 32])
    rows = everywhere(both(outputs), records)
    assert [values for _, _, values in ticked(rows)] == [
        {"at": 2, "where": 2, "hit": True},
        {"at": 18, "where": 18, "hit": True},
    ]
    frame = tflo.compile(both(outputs), key="k").run(frame_of("polars", records))
    assert frame["at"].to_list() == [2, 18]


def test_each_of_several_matches_in_a_step_is_a_row_and_a_sample():
    def outputs(x, letter):
        ab = a_then_b(letter)
        return {"x": x, "m": ab, "count": x.at(ab).count("9ms")}

    records = spelled("aaabc", x=[1, 2, 3, 4, 5])
    rows = everywhere(both(outputs), records)
    assert [row.ts for row in rows] == [0, 1, 2, 3, 3, 3, 4]
    assert sorted(taken(row.value["m"] for row in rows[3:6])) == [(0, 3), (1, 3), (2, 3)]
    columns = columns_of(tflo.compile(both(outputs), key="k").run(frame_of("polars", records)))
    assert [row.value["x"] for row in rows] == columns["x"] == [1, 2, 3, 4, None, None, 5]
    assert [row.value["count"] for row in rows] == columns["count"]
    assert columns["count"] == [None, None, None, 1, 2, 3, None]


def test_two_patterns_that_match_in_one_step_each_give_every_match():
    def outputs(letter):
        other = Pattern("cb").when(letter == "c").then(letter == "b").within("10ms")
        return {"ab": a_then_b(letter), "cb": other}

    rows = everywhere(lettered(outputs), spelled("aaccc" + "b"))
    values = {name: [r.value[name] for r in rows if r.value[name]] for name in ("ab", "cb")}
    assert sorted(taken(values["ab"])) == [(0, 5), (1, 5)]
    assert sorted(taken(values["cb"])) == [(2, 5), (3, 5), (4, 5)]


def test_a_match_feeds_a_second_pattern():
    def twice(letter):
        ab = a_then_b(letter)
        return Pattern("twice").when(ab).not_then(letter == "z").then(ab).within("6ms")

    rows = matches_everywhere(lettered(twice), spelled("abcabzabcccccab"))
    assert taken(rows) == [(1, 4)]
    assert [record.letter for record in rows[0].value.all()] == ["b", "b"]


def test_a_match_on_a_timer_feeds_a_second_pattern():
    def recovered(letter):
        lapse = Pattern("lapse").when(letter == "a").not_then(letter == "b", within="3ms")
        return Pattern("recovered").when(lapse).then(letter == "b").within("6ms")

    rows = everywhere(lettered(recovered), spelled("ababab", [0, 2, 10, 13, 20, 29]))
    assert found(rows) == [("k", 13, 13, 13, {"step_0": [None], "step_1": [3]})]


@pytest.mark.parametrize("feed", FEEDS.values(), ids=FEEDS)
def test_ttl_forgets_an_attempt_with_no_limit_but_lets_a_timer_fire(feed):
    def matches(pattern):
        graph = tflo.compile(lettered(pattern), key="k", ttl="20ms")
        return len(feed(graph, spelled("ab", [0, 21]) + spelled("ab", [30, 50])))

    assert matches(lambda letter: Pattern("p").when(letter == "a").then(letter == "b")) == 1
    assert (
        matches(lambda letter: Pattern("p").when(letter == "a").not_then(False, within="20ms")) == 2
    )
