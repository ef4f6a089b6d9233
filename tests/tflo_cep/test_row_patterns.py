"""Row patterns, against Python's `re` and against shapes worked out by hand."""

import itertools
import random
import re

import numpy as np
import polars as pl
import pytest

import tflo
from tests.interfaces import restarted
from tests.tflo_cep import backtracking
from tests.tflo_cep.letters import CONDITIONS, FEEDS, found, lettered, rows_of, spelled
from tflo_cep import PatternError, matched_rows, prior, recognize, rows

NAMES = ["p", "q", "r"]


def random_case(seed):
    draw = random.Random(seed)
    tree = backtracking.random_tree(draw, NAMES)
    used = [name for name in NAMES if re.search(rf"\b{name}\b", backtracking.text_of(tree))]
    classes = {
        name: "".join(draw.sample(backtracking.LETTERS, draw.randint(1, 4))) for name in used
    }
    ends = [(end, draw.choice(used)) for end in ("first", "last")]
    skip = draw.choice(["skip_past_last", "skip_past_last", "skip_to_next", *ends])
    times = itertools.accumulate(draw.choice([0, 1, 1, 3]) for _ in range(24))
    records = [{"k": draw.choice("xxy"), "ts": ts, "letter": draw.choice("aabcd")} for ts in times]
    return tree, classes, draw.choice([None, None, 4, 9]), skip, records


def expected_matches(tree, classes, within, skip, records):
    matches = []
    for key in "xy":
        own = [n for n, record in enumerate(records) if record["k"] == key]
        text, times = "".join(records[n]["letter"] for n in own), [records[n]["ts"] for n in own]
        for start, variables in backtracking.matches(tree, classes, text, times, within, skip):
            positions = {}
            for at, name in enumerate(variables, start):
                positions.setdefault(name, []).append(own[at])
            matches.append((key, times[start], times[start + len(variables) - 1], positions))
    return matches


def first_position(match):
    return min(min(positions) for positions in match[-1].values())


def by_attempt(letter, index, letters):
    """A condition that reads the attempt, so that no two attempts are merged."""
    return letter.is_in(list(letters)) & (rows().count() > 0)


@pytest.mark.parametrize("seed", range(300))
def test_matches_are_those_of_re_at_any_cut(seed):
    tree, classes, within, skip, records = random_case(seed)
    condition = list(CONDITIONS.values())[seed % 3]
    if seed % 10 == 0:
        records, condition = records[:12], by_attempt

    def pattern(letter):
        define = {name: condition(letter, n, classes[name]) for n, name in enumerate(classes)}
        limit = within and f"{within}ms"
        return recognize(backtracking.text_of(tree), define, within=limit, after_match=skip)

    build, draw = lettered(pattern), random.Random(seed)
    whole = found(rows_of(build, records))
    ours = [(key, start, end, positions) for key, _, start, end, positions in whole]
    right = expected_matches(tree, classes, within, skip, records)
    assert sorted(ours, key=first_position) == sorted(right, key=first_position)

    graph, in_parts = tflo.compile(build, key="k"), []
    for start, stop in itertools.pairwise([0, *sorted(draw.sample(range(24), 3)), 24]):
        in_parts += draw.choice(list(FEEDS.values()))(graph, records[start:stop])
        graph = restarted(graph, build)
    assert in_parts + found(graph.flush()) == whole


@pytest.mark.parametrize("seed", range(60))
def test_a_remembered_transition_does_what_the_matcher_did(seed):
    """Many keys repeat each other's masks. With a limit of its own, a pattern remembers none."""
    tree, classes, within, skip, _ = random_case(seed)
    draw = random.Random(seed)
    records = [
        {"k": draw.choice("xyz"), "ts": n // 4, "letter": draw.choice("aabcd")} for n in range(900)
    ]

    def build(**options):
        def pattern(letter):
            define = {name: letter.is_in(list(classes[name])) for name in classes}
            text, limit = backtracking.text_of(tree), within and f"{within}ms"
            return recognize(text, define, within=limit, after_match=skip, **options)

        return lettered(pattern)

    whole, cut = tflo.compile(build(), key="k"), tflo.compile(build(), key="k")
    ours = FEEDS["polars"](whole, records)
    in_parts = FEEDS["push"](cut, records[:800])
    cut = restarted(cut, build(max_attempts=10**6))
    in_parts += FEEDS["push"](cut, records[800:])
    right = found(rows_of(build(max_attempts=10**6), records))
    assert ours + found(whole.flush()) == in_parts + found(cut.flush()) == right


def test_aggregators_include_the_records_that_passed_a_settled_attempt_by():
    def with_rows(t):
        x, a = t.prop("x"), rows("a")
        total = a.sum(x) + a.count() + a.min(x) + 3 * a.max(x) + a.first(x) + 2 * prior(x)
        return recognize("a+ b", {"a": x < 8, "b": (x > 6) & (total < 4 * x) & (total > 3 * x)})

    def ends(record, match):
        a = [one.x for one in match.all()]
        total = sum(a) + len(a) + min(a) + 3 * max(a) + a[0] + 2 * a[-1]
        return record.x > 6 and 3 * record.x < total < 4 * record.x

    draw = random.Random(0)
    values = [draw.choice([0, 1, 1, 2, 3, 4, 7, 12, 15]) for _ in range(600)]
    graph, ours = tflo.compile(with_rows), []
    for position, x in enumerate(values):
        ours += graph.push({"x": x})
        graph = graph if position % 23 else restarted(graph, with_rows, key=None)
    right = positions_in(lambda x: {"a": lambda e: e.x < 8, "b": ends}, "a+ b", values)
    assert [row.value.positions for row in ours + graph.flush()] == right
    assert max(len(positions["a"]) for positions in right) > 4


def timed_matches(text, letters, times=None, **options):
    """Each match as its row's time and its positions. A variable takes the letter that it is."""

    def pattern(letter):
        names = set(re.findall(r"\b[a-d]\b", text))
        return recognize(text, {name: letter == name for name in names}, **options)

    graph = tflo.compile(lettered(pattern), key="k")
    given = list(tflo.stream([*spelled(letters, times), tflo.Tick(50)]).through(graph))
    return [
        (row.ts, *itertools.chain(*row.value.positions.values())) for row in given + graph.flush()
    ]


def test_a_match_comes_out_as_soon_as_it_is_certain():
    assert timed_matches("a b", "ab") == [(1, 0, 1)]
    assert timed_matches("a b+?", "abb") == [(1, 0, 1)]
    assert timed_matches("a b{1,2}", "abbb") == [(2, 0, 1, 2)]
    assert timed_matches("a b+", "abbc") == [(3, 0, 1, 2)]
    assert timed_matches("a b+", "abb") == [(50, 0, 1, 2)]
    assert timed_matches("a b+", "abb", within="10ms") == [(10, 0, 1, 2)]
    assert timed_matches("a b+", "abb", [0, 9, 10], within="10ms") == [(10, 0, 1)]


def test_an_earlier_attempt_holds_back_only_a_match_that_it_could_skip():
    assert timed_matches("a b c d | b", "abcc") == [(3, 1)]
    assert timed_matches("a b c d | b", "abcd") == [(3, 0, 1, 2, 3)]
    assert timed_matches("a b c d | b", "abcd", after_match="skip_to_next") == [
        (1, 1),
        (3, 0, 1, 2, 3),
    ]


def shape(text, **options):
    def build(t):
        t.timestamp("ts", unit="s")
        price = t.prop("price")
        define = {"down": price < price.prev(), "up": price > price.prev()}
        measures = {"bottom": rows("down").min(price), "falls": rows("down").count()}
        return recognize(text, define, measures, **options)

    return tflo.compile(build)


PRICES = [12, 17, 19, 21, 25, 12, 15, 20, 24, 25, 19, 15, 25, 25, 14, 12, 14, 24, 23, 22]
TICKER = pl.DataFrame({"ts": range(len(PRICES)), "price": PRICES})


def test_the_v_shape():
    result = shape("top down+ up+", after_match=("last", "up")).run(TICKER, flush=True)
    assert result.columns == ["ts", "start", "end", "top", "down", "up", "bottom", "falls"]
    assert result.rows() == [
        (10, 4, 9, [4], [5], [6, 7, 8, 9], 12.0, 1.0),
        (13, 9, 12, [9], [10, 11], [12], 15.0, 2.0),
        (18, 13, 17, [13], [14, 15], [16, 17], 12.0, 2.0),
    ]
    assert shape("top down+ up+").run(TICKER, flush=True)["start"].to_list() == [4, 10, 13]


def test_the_w_shape_and_its_rows_in_order():
    result = shape("top (down+ up+){2}").run(TICKER, flush=True)
    assert result.rows() == [(13, 4, 12, [4], [5, 10, 11], [6, 7, 8, 9, 12], 12.0, 3.0)]
    taken = matched_rows(result, TICKER)
    assert taken["ts"].to_list() == list(range(4, 13))
    assert taken["step"].to_list() == ["top", "down", *["up"] * 4, "down", "down", "up"]


def positions_in(define, text, values, **options):
    def build(t):
        return recognize(text, define(t.prop("x")), **options)

    return [match.positions for match in tflo.stream([{"x": x} for x in values]).tflo(build)]


def test_in_a_definition_the_record_under_test_counts_as_its_variables():
    assert positions_in(lambda x: {"a": rows("a").sum(x) <= 6}, "a+", [1, 2, 3, 4, 9, 2]) == [
        {"a": [0, 1, 2]},
        {"a": [3]},
        {"a": [5]},
    ]
    below_mean = positions_in(lambda x: {"b": x < rows("a").mean(x)}, "a+ b", [1, 9, 4, 7])
    assert below_mean == [{"a": [0, 1], "b": [2]}]


def test_prior_and_a_closure_see_the_match_before_the_record():
    expected = [{"a": [0], "b": [1, 2]}, {"a": [3], "b": [4]}]
    values = [1, 2, 3, 1, 2]
    assert positions_in(lambda x: {"b": x > prior(x)}, "a b+", values) == expected
    assert positions_in(lambda x: {"b": lambda e, m: e.x > m.last().x}, "a b+", values) == expected


@pytest.mark.parametrize("within", [None, "1000d"])
def test_a_long_run_takes_memory_in_proportion(within):
    count = 300_000

    def build(t):
        t.timestamp("ts", unit="s")
        x = t.prop("x")
        return recognize("a+ b", {"a": x == 0, "b": x == 1}, {"n": rows().count()}, within=within)

    frame = {"ts": np.arange(count), "x": np.arange(count) // (count - 1)}
    assert tflo.compile(build).run(frame, flush=True)["n"].tolist() == [count]


def test_choices_that_cannot_be_merged_reach_the_limit():
    def define(x):
        return {"a": rows().count() > 0, "c": x < 0}

    with pytest.raises(tflo.LimitError, match="max_attempts"):
        positions_in(define, "(a | b)+ c", [1] * 30)
    with pytest.raises(tflo.LimitError, match="over 5 "):
        positions_in(lambda x: {"c": x < 0}, "a+ c", [1] * 30, max_attempts=5)


@pytest.mark.parametrize("within", [None, "5s", "6s"])
def test_a_pattern_over_bars_matches_what_it_does_on_a_frame_of_them(within):
    def v_shape(price):
        define = {"down": price < price.prev(), "up": price > rows().first(price) - 99}
        define["up"] &= price > price.prev()
        return recognize("top down+ up+", define, {"low": rows().min(price)}, within=within)

    def over(price_of):
        def build(t):
            t.timestamp("ts", unit="s")
            return v_shape(price_of(t.prop("price")))

        return build

    of_bars = over(lambda price: price.tumbling("1s").last())
    trades = [
        {"ts": ts + part, "price": price if part else 99.0}
        for ts, price in enumerate(PRICES)
        for part in (0, 0.5)
    ]
    trades.append({"ts": len(PRICES), "price": PRICES[-1]})
    graph, matches = tflo.compile(of_bars), []
    for trade in trades:
        matches += [row.value for row in graph.push(trade)]
        graph = restarted(graph, of_bars, key=None)
    expected = tflo.compile(over(lambda price: price)).run(TICKER, flush=True)
    assert len(matches) >= 2
    assert [(m.start - 1, m.end - 1, m.measures["low"]) for m in matches] == expected.select(
        "start", "end", "low"
    ).rows()


def test_a_timer_among_records_is_one_more_of_them():
    def build(t):
        t.timestamp("ts", unit="s")
        x = t.prop("x")
        return recognize("hot+ quiet", {"hot": x > 5, "quiet": x.silence("10s")})

    records = [{"ts": ts, "x": x} for ts, x in [(0, 1), (1, 7), (2, 8), (50, 1), (99, 1)]]
    (match,) = tflo.stream(records).tflo(build)
    assert (match.end, match.positions) == (12, {"hot": [1, 2], "quiet": [None]})


@pytest.mark.parametrize("shows_letter", [False, True])
def test_an_emit_that_raises_costs_its_match_and_not_the_record_that_ended_it(shows_letter):
    def outputs(letter):
        pattern = recognize("a b+", {"a": letter == "a", "b": letter == "b"})
        pattern = pattern.emit(lambda match: 6 // (len(match.all()) - 2))
        return (pattern, letter) if shows_letter else (pattern,)

    graph, given, errors = tflo.compile(lettered(outputs), key="k"), [], 0
    for record in spelled("abccabbc"):
        try:
            given += graph.push(record)
        except ZeroDivisionError:
            errors += 1
    given += graph.flush()
    assert (errors, graph.stats.records, len(given)) == (1, 8, 8 if shows_letter else 1)
    assert [row.value[0] for row in given if row.value[0]] == [6]


def test_a_reset_discards_the_attempts():
    def outputs(letter):
        pattern = recognize("a{2} b", {"a": letter != "b", "b": letter == "b"})
        return pattern.measures(n=rows().count()).reset(letter == "c")

    given = rows_of(lettered(outputs), spelled("acbcab"))
    assert [(r.value.positions, r.value.measures) for r in given] == [
        ({"a": [3, 4], "b": [5]}, {"n": 3})
    ]


def test_threads_change_nothing():
    rng, count = np.random.default_rng(0), 200_000
    frame = pl.DataFrame({"k": rng.integers(50, size=count), "x": rng.integers(9, size=count)})

    def build(t):
        x = t.prop("x")
        define = {"down": x < x.prev(), "up": (x > x.prev()) & (x <= rows("top").first(x))}
        return recognize("top down+ up+", define, {"depth": rows().max(x) - rows().min(x)})

    one, two = (tflo.compile(build, key="k", threads=n).run(frame, flush=True) for n in (1, 2))
    assert len(one) > 10_000
    assert one.equals(two)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("a b", {"A": True}), {}, "defines 'A'"),
        (("a b", {"a": 3}), {}, "expression or a function"),
        (("start b",), {}, "variable named 'start'"),
        (("a b", None, {"a": rows().count()}), {}, "measure named 'a'"),
        (("a b", None, {"n": 3}), {}, "as the measure 'n'"),
        (("a b",), {"after_match": ("last", "c")}, "one of the variables"),
        (("a b",), {"after_match": "no_skip"}, "as after_match"),
        ((" ".join(f"v{n}" for n in range(63)),), {}, "at most 62"),
    ],
)
def test_a_pattern_with_no_meaning_is_refused(arguments, options, message):
    with pytest.raises(PatternError, match=message):
        recognize(*arguments, **options)


@pytest.mark.parametrize(
    ("measure", "message"),
    [
        (lambda x: rows("c").sum(x), "names the variable 'c'"),
        (lambda x: rows().sum(x).mean(3), "has state"),
        (lambda x: rows().sum(rows().max(x)), "nested"),
        (prior, "cannot read prior"),
    ],
)
def test_a_measure_with_no_meaning_is_refused(measure, message):
    with pytest.raises(PatternError, match=message):
        tflo.compile(lambda t: recognize("a b", None, {"m": measure(t.prop("x"))}))


def test_the_fingerprint_covers_the_text_but_not_its_spacing():
    def fingerprint(text="a b+", measure=None, **options):
        def pattern(letter):
            return recognize(
                text, {"a": letter == "a"}, {} if measure is None else {"m": measure}, **options
            )

        return tflo.compile(lettered(pattern)).fingerprint()

    assert fingerprint() == fingerprint(" (a)  b{1,} ", max_attempts=9)
    others = [fingerprint(text) for text in ("a b+", "a b+?", "a b*", "(a b)+", "a | b+")]
    others += [fingerprint(measure=rows(*names).count()) for names in ("a", "b", "")]
    others += [fingerprint(after_match=(end, name)) for end in ("first", "last") for name in "ab"]
    assert len(set(others)) == len(others)
