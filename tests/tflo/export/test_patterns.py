"""The JavaScript builder of patterns."""

import json

import pytest

from tests.tflo.export.hosts import Code, in_python, pushes, scripts_in_node
from tests.tflo.export.jobs import Job
from tests.tflo_cep.flink import CASES, unordered
from tests.tflo_cep.letters import as_closure, build_of, spelled

METHODS = {
    "when": "when",
    "next": "next",
    "then": "followedBy",
    "then_any": "followedByAny",
    "not_next": "notNext",
    "not_then": "notFollowedBy",
}
A, B = '(e) => e.letter === "a"', '(e) => e.letter === "b"'
A_THEN_B = f'new Pattern("ab").when({A}, "a").followedBy({B}, "b").within(10)'
KEYED = {"key": "k", "time": "ts"}


def source_of(shape):
    source = 'new Pattern("letters")'
    for index, step in enumerate(shape.steps):
        source += f'.{METHODS[step.link]}((e) => "{step.letters}".includes(e.letter), "s{index}")'
        source += f".times(...{json.dumps(step.times)})" * (step.times != (1, 1))
        source += ".consecutive()" * step.consecutive + ".optional()" * step.optional
    return source + f".within({shape.within})" * bool(shape.within) + f'.afterMatch("{shape.skip}")'


def script(source, calls, options):
    return {"pattern": Code(f"() => {source}"), "calls": calls, "options": options}


@pytest.fixture
def run(exported):
    def run(source, calls=(), **options):
        return scripts_in_node(exported("patterns"), [script(source, calls, options)])[0]

    return run


def found(results):
    return [
        (row["key"], row["ts"], row["value"]["positions"]) for rows in results for row in rows or ()
    ]


def test_flinks_cases_give_flinks_matches_and_pythons_rows(exported):
    def calls_of(case):
        calls = pushes({"ts": e.time, "letter": e.letter} for e in case.events)
        calls.insert(len(calls) // 2, ("reload",))
        return [*calls, ("advance", case.until)]

    scripts = [script(source_of(case.shape), calls_of(case), {"time": "ts"}) for case in CASES]
    for case, results in zip(CASES, scripts_in_node(exported("patterns"), scripts), strict=True):
        job = Job(build_of(case.shape, as_closure), {})
        assert results == in_python(job, calls_of(case)), case.id
        assert unordered(positions for *_, positions in found(results)) == unordered(case.matches)


def test_each_key_has_its_own_attempts(run):
    records = [*spelled("a", [0], "x"), *spelled("ab", [1, 2], 7), *spelled("b", [3], "x")]
    expected = [(7, 2, {"a": [1], "b": [2]}), ("x", 3, {"a": [0], "b": [3]})]
    assert found(run(A_THEN_B, pushes(records), **KEYED)) == expected
    functions = {"key": Code("(e) => e.k"), "time": Code("(e) => e.ts")}
    assert found(run(A_THEN_B, pushes(records), **functions)) == expected


def test_a_pattern_with_no_time_limit_needs_no_time(run):
    calls = pushes({"letter": letter} for letter in "abb")
    assert found(run(f"new Pattern().when({A}).next({B})", calls)) == [
        (None, None, {"step_0": [0], "step_1": [1]})
    ]


def test_a_condition_can_read_the_match_and_emit_makes_the_value(run):
    source = """new Pattern().when(() => true).next((e, match) => e.letter === match.last().letter)
        .emit((match) => match.all().map((e) => e.ts))"""
    results = run(source, pushes(spelled("abbb")), **KEYED)
    assert [row["value"] for rows in results for row in rows] == [[1, 2], [2, 3]]


def test_timeouts_give_the_partial_match(run):
    calls = [*pushes(spelled("a")), ("advance", 9), ("advance", 10)]
    assert found(run(f"{A_THEN_B}.timeouts()", calls, **KEYED)) == [("k", 10, {"a": [0]})]


def test_a_buffer_sorts_records_also_across_a_reload(run):
    b, a = pushes(spelled("ba", [3, 1]))
    results = run(A_THEN_B, [b, ("reload",), a, ("flush",)], **KEYED, buffer="5ms")
    assert found(results) == [("k", 3, {"a": [1], "b": [0]})]


def test_a_late_record_is_refused_or_dropped(run):
    calls = [*pushes(spelled("abb", [5, 4, 6]))]
    _, refused, rows = run(A_THEN_B, calls, **KEYED)
    assert refused["error"] == "OutOfOrderError"
    assert "from 5 to 4 at position 1" in refused["message"]
    assert found([rows]) == [("k", 6, {"a": [0], "b": [1]})]
    assert found(run(A_THEN_B, calls, **KEYED, late="drop")) == [("k", 6, {"a": [0], "b": [2]})]


def test_a_record_whose_condition_throws_changes_nothing(run):
    source = f"new Pattern().when({A}).next((e) => e.letter.toLowerCase() === 'b')"
    _, thrown, rows = run(source, pushes(spelled(["a", None, "B"])), **KEYED)
    assert thrown["error"] == "TypeError"
    assert found([rows]) == [("k", 2, {"step_0": [0], "step_1": [1]})]


def test_keys_share_no_watermark_unless_something_waits_for_time(run):
    x, y = pushes([*spelled("a", [10], "x"), *spelled("a", [5], "y")])
    results = run(f"new Pattern().when({A})", [x, ("reload",), y, x], **KEYED)
    assert [key for key, *_ in found(results)] == ["x", "y", "x"]
    assert "buffer" in run(A_THEN_B, [x, y], **KEYED)[1]["message"]


def test_a_record_may_have_getters_and_any_name_for_a_field(run):
    calls = Code("""(graph) => {
        class Click {
            constructor(ts) { this.ts = ts }
            get letter() { return "ab"[this.ts] }
        }
        graph.push({ ts: 0, letter: "a", constructor: "Ferrari" });
        graph.push(new Click(0));
        graph.push(new Click(1));
        graph.restore(graph.snapshot());
        return graph.flush().map(({ value }) => value.all());
    }""")
    a, b = {"ts": 0, "letter": "a"}, {"ts": 1, "letter": "b"}
    (matches,) = run(A_THEN_B, [("evaluate", calls)], time="ts", buffer="1s")
    assert matches == [[a | {"constructor": "Ferrari"}, b], [a, b]]


def test_an_async_condition_is_refused(run):
    (refused,) = run("new Pattern().when(async () => false)", pushes(spelled("a")))
    assert "cannot be async" in refused["message"]


def test_too_many_attempts_are_refused(run):
    *_, refused = run(f"{A_THEN_B}.maxAttempts(3)", pushes(spelled("aaaa")), **KEYED)
    assert refused["error"] == "LimitError"
    assert "'ab'" in refused["message"]
    assert "maxAttempts()" in refused["message"]


def test_a_snapshot_of_another_pattern_is_refused(run):
    (saved,) = run(A_THEN_B, [("snapshot",)], **KEYED)
    for source, options in [(f"{A_THEN_B}.within(11)", {}), (A_THEN_B, {"version": "2"})]:
        (refused,) = run(source, [("restore", saved)], **KEYED, **options)
        assert refused["error"] == "FingerprintMismatch"


def test_memory_is_flat_under_a_ttl(run):
    flood = Code("""(graph) => [0, 1, 2].map((round) => {
        for (let n = round * 30000; n < (round + 1) * 30000; n++) {
            graph.push({ k: `user ${n}`, ts: n, letter: "a" });
        }
        return [graph.stats.bytes, graph.snapshot().length];
    })""")
    ((_, before, after),) = run(A_THEN_B, [("evaluate", flood)], **KEYED, ttl=100)
    assert after[0] == before[0]
    assert after[1] < 40_000


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("new Pattern()", "Start it with when()"),
        (f"new Pattern().next({A})", "when() as its first step"),
        ("new Pattern().when('a')", "needs a function"),
        (f"new Pattern().when({A}).notFollowedBy({B})", "needs a time limit"),
        (f"new Pattern().when({A}).times(3, 2)", "low <= high"),
        (f"new Pattern().when({A}).afterMatch('all')", "afterMatch()"),
        (f"new Pattern().when({A}).within('soon')", "'soon' is no duration"),
        (A_THEN_B, "needs to know the time"),
    ],
)
def test_a_malformed_pattern_is_refused(run, source, problem):
    (refused,) = run(source, **{"time": "ts"} if "soon" in source else {})
    assert problem in refused["message"]
