"""What Python conditions and `emit` are given, and what comes of their errors."""

import dataclasses
import traceback
from collections import namedtuple

import pytest

import tflo
from tests.frames import LIBRARIES
from tests.interfaces import as_async, drain, restarted
from tests.tflo_cep.letters import FEEDS, frame_of, has, lettered, rows_of, spelled, taken
from tflo import OutOfOrderPolicy
from tflo_cep import Match, Pattern

Named = namedtuple("Named", "k ts letter")


@dataclasses.dataclass
class Plain:
    k: str
    ts: int
    letter: str


def alone(pattern):
    return lettered(lambda _: pattern)


def matched(pattern, records, **options):
    return list(tflo.stream(records).match_pattern(pattern.timestamp("ts", unit="ms"), **options))


A_THEN_B = Pattern("ab").when(has("a"), name="a").then(has("b")).within("10ms")


def test_an_abandoned_cart():
    abandoned = (
        Pattern("abandoned")
        .timestamp("ts", unit="ms")
        .when(lambda e: e.action == "add")
        .not_then(lambda e: e.action == "buy")
        .within("5m")
        .emit(lambda m: m.first().cart)
    )
    events = [("ann", 0, "add"), ("bob", 1, "add"), ("ann", 2, "buy"), ("cy", 3, "add")]
    records = [{"user": u, "ts": ts, "action": a, "cart": f"{u}'s"} for u, ts, a in events]
    records.append(tflo.Tick(300_001))
    assert list(tflo.stream(records).match_pattern(abandoned, key="user")) == ["bob's"]
    assert drain(tflo.stream(as_async(records)).match_pattern(abandoned, key="user")) == ["bob's"]


def test_the_parts_of_a_match():
    pattern = Pattern("p").when(has("a")).then(has("x"), name="x").optional()
    pattern = pattern.then(has("b"), name="b").times(2).not_next(has("c")).then(has("d"))
    records = spelled("abzbzd", [3, 4, 5, 6, 7, 8])
    (match,) = matched(pattern, records, key="k")
    assert isinstance(match, Match)
    assert (match.name, match.key, match.start, match.end) == ("p", "k", 3, 8)
    assert match.positions == {"step_0": [0], "b": [1, 3], "step_4": [5]}
    assert [dict(record) for record in match.all()] == [records[n] for n in (0, 1, 3, 5)]
    assert (match.first().ts, match.last()["ts"]) == (3, 8)
    assert (match.at("x"), match.at("b")) == ([], match.all()[1:3])
    assert [match] == matched(pattern, records, key="k") != matched(pattern, records)
    with pytest.raises((KeyError, ValueError), match="nowhere"):
        match.at("nowhere")


def test_a_pattern_with_no_limit_needs_no_time_and_no_key():
    pattern = Pattern("p").when(has("a")).then(has("b"))
    (match,) = tflo.stream([{"letter": letter} for letter in "acb"]).match_pattern(pattern)
    assert (match.key, match.start, match.end, taken([match])) == (None, None, None, [(0, 2)])


def test_a_pattern_with_no_limit_needs_only_each_keys_order():
    records = spelled("ab", [8, 9], k="x") + spelled("ab", [1, 2], k="y")
    pattern = Pattern("p").when(has("a")).then(has("b"))
    assert taken(matched(pattern, records, key="k")) == [(0, 1), (2, 3)]
    with pytest.raises(tflo.OutOfOrderError):
        matched(pattern.within("5ms"), records, key="k")
    assert taken(matched(pattern.within("5ms"), records, key="k", clock="key")) == [(0, 1), (2, 3)]


@pytest.mark.parametrize("feed", FEEDS.values(), ids=FEEDS)
def test_late_and_keyless_records_count_as_positions_and_nothing_else(feed):
    pattern = Pattern("p").when(has("a")).next(has("b")).within("9ms")
    records = spelled("accb", [5, 1, 6, 7])
    records[2]["k"] = None
    graph = tflo.compile(alone(pattern), key="k", policy=OutOfOrderPolicy.Drop)
    assert feed(graph, records) == [("k", 7, 5, 7, {"step_0": [0], "step_1": [3]})]


def test_a_live_match_comes_before_the_next_record_is_read():
    source = iter(spelled("abab"))
    next(iter(tflo.stream(source).match_pattern(A_THEN_B.timestamp("ts", unit="ms"))))
    assert next(source)["ts"] == 2


@pytest.mark.parametrize("feed", FEEDS.values(), ids=FEEDS)
def test_a_closure_gets_read_only_records_and_the_match_so_far(feed):
    calls = []

    def spy(e, m):
        with pytest.raises((TypeError, AttributeError)):
            e.letter = "z"
        with pytest.raises(TypeError):
            e["letter"] = "z"
        calls.append((e.letter, e["ts"], "".join(r.letter for r in m.all()), m.positions))
        return e.letter in "ab"

    pattern = Pattern("p").when(lambda e, m: not m.all() and e.letter == "a", name="a")
    pattern = pattern.then(spy, name="b").times(2).within("9ms")
    feed(tflo.compile(alone(pattern), key="k"), spelled("cabcbc"))
    assert calls == [
        ("b", 2, "a", {"a": [1]}),
        ("c", 3, "ab", {"a": [1], "b": [2]}),
        ("b", 4, "ab", {"a": [1], "b": [2]}),
    ]


def test_each_attempt_asks_with_its_own_match():
    pattern = Pattern("p").when(has("a")).then(lambda e, m: e.x == m.first().x).within("9ms")
    assert taken(matched(pattern, spelled("aabb", x=[1, 2, 2, 1]))) == [(1, 2), (0, 3)]


def test_an_argument_with_a_default_is_not_the_match():
    pattern = Pattern("p").when(lambda e, wanted="b": e.letter == wanted)
    assert taken(matched(pattern, spelled("abc"))) == [(1,)]


def test_a_closures_result_counts_by_its_truth():
    results = [None, 0, "", tflo.Absent.WarmingUp, "yes", 2.5]
    pattern = Pattern("p").when(lambda e: results[e.ts])
    assert taken(matched(pattern, spelled("aaaaaa"))) == [(4,), (5,)]


@pytest.mark.parametrize("kind", [Plain, Named])
def test_objects_come_as_they_are_and_are_records_in_a_match(kind):
    seen, objects = [], [kind(**record) for record in spelled("acb")]
    pattern = Pattern("ab").when(lambda e: seen.append(e) or e.letter == "a", name="a")
    matches = matched(pattern.then(has("b")).within("10ms"), iter(objects))
    assert [id(e) for e in seen] == [id(e) for e in objects]
    assert matches == matched(A_THEN_B, spelled("acb"))
    assert matches[0].first()["letter"] == "a"


@pytest.mark.parametrize("make", [dict, Plain])
@pytest.mark.parametrize("policy", [OutOfOrderPolicy.Error, OutOfOrderPolicy.Buffer("1ms")])
def test_a_source_may_reuse_one_record(make, policy):
    def reusing():
        record = make(k="k", ts=0, letter="")
        for fields in spelled("acbc"):
            (record if make is dict else vars(record)).update(fields)
            yield record

    assert matched(A_THEN_B, reusing(), policy=policy) == matched(A_THEN_B, spelled("acbc"))


def fragile(e):
    return 1 / (e.ts - 3) > 9


@pytest.mark.parametrize("feed", FEEDS.values(), ids=FEEDS)
def test_a_closures_error_has_its_traceback_and_position(feed):
    build = alone(Pattern("p").when(has("a")).then(fragile).within("9ms"))
    graph = tflo.compile(build, key="k")
    feed(graph, spelled("c" * 17, [0] * 17))
    saved = graph.snapshot()
    with pytest.raises(ZeroDivisionError) as caught:
        feed(graph, spelled("abb", [1, 2, 3]))
    assert traceback.extract_tb(caught.tb)[-1].name == "fragile"
    assert "19" in " ".join(caught.value.__notes__)
    assert caught.value.position == 19
    if feed not in (FEEDS[library] for library in LIBRARIES):
        assert (graph.stats.records, feed(graph, spelled("b", [4]))) == (19, [])
        return
    for refused in (graph.snapshot, graph.flush, lambda: graph.push(spelled("a", [9])[0])):
        with pytest.raises(tflo.GraphStateError):
            refused()
    graph.restore(saved)
    assert feed(graph, spelled("ab", [1, 2])) == []


def test_a_closures_stop_iteration_does_not_end_the_stream_quietly():
    with pytest.raises((StopIteration, RuntimeError)):
        matched(Pattern("p").when(lambda e: next(iter(()))), iter(spelled("ab")))


@pytest.mark.parametrize("feed", ["push", "through-list", "polars"])
def test_an_error_in_emit_comes_out_as_itself(feed):
    graph = tflo.compile(alone(A_THEN_B.emit(lambda m: 1 / 0)), key="k")
    with pytest.raises(ZeroDivisionError):
        FEEDS[feed](graph, spelled("ab"))


def test_a_missing_field_is_named():
    with pytest.raises(AttributeError, match="colour"):
        matched(Pattern("p").when(lambda e: e.colour), spelled("a"))


def test_a_closure_cannot_feed_its_own_graph():
    graph = tflo.compile(alone(Pattern("p").when(lambda e: graph.push(dict(e)))), key="k")
    with pytest.raises(tflo.GraphStateError):
        graph.push(spelled("a")[0])


@pytest.mark.parametrize("result", [None, False, 0.5, "text", (1, 2)])
def test_emit_may_give_anything(result):
    assert matched(A_THEN_B.emit(lambda m: result), spelled("ab")) == [result]


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("restart", [False, True])
def test_a_live_match_has_the_whole_rows_of_a_backfill(library, restart):
    build = lettered(lambda letter: Pattern("ab").when(letter == "a").then(letter == "b"))
    records = spelled("cacab", note=["v", "w", "x", "y", "z"], x=[0.5, 1.5, 2.5, None, 4.5])
    graph = tflo.compile(build, key="k")
    graph.run(frame_of(library, records[:2]))
    graph.run(frame_of(library, records[2:4]))
    rows = (restarted(graph, build) if restart else graph).push(records[4])
    assert sorted(taken(rows)) == [(1, 4), (3, 4)]
    assert rows == rows_of(build, records)
