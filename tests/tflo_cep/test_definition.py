"""Any pattern gives the enumeration's matches at its times, however it is fed."""

import itertools
import random

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import tflo
from tests.interfaces import as_async, drain, restarted
from tests.tflo_cep import enumeration
from tests.tflo_cep.enumeration import Event, Shape, Step
from tests.tflo_cep.letters import (
    CONDITIONS,
    FEEDS,
    as_closure,
    build_of,
    found,
    lettered,
    pattern_of,
    rows_of,
    spelled,
    taken,
)
from tflo import HashShard, OutOfOrderPolicy
from tflo.native.cache import statistics
from tflo_cep import Pattern

SKIPS = ["no_skip", "skip_to_next", "skip_past_last"]
LINKS = ["next", "then", "then", "then_any"]
TIMES = [(1, 1)] * 7 + [(2, 2), (1, 2), (2, 3), (1, None), (2, None)]
DELAY = 4


def random_shape(draw):
    steps, within = [], draw.choice([None, None, 3, 6, 12])
    for index in range(draw.choice([1, 2, 2, 3, 3, 4, 5])):
        limit = draw.choice([None, None, None, 1, 3, 5]) if index else None
        if index and not steps[-1].optional and draw.random() < 0.35:
            steps.append(Step(draw.choice(["not_next", "not_then"]), draw.choice("abc"), limit))
            continue
        times = draw.choice(TIMES)
        steps.append(
            Step(
                draw.choice(LINKS) if index else "when",
                draw.choice(["a", "b", "ab", "ac", "bc", "abc"]),
                limit,
                times,
                consecutive=times != (1, 1) and draw.random() < 0.4,
                optional=not (index and steps[-1].is_negation) and draw.random() < 0.2,
            )
        )
    if all(step.optional for step in steps):
        steps[-1] = steps[-1]._replace(optional=False)
    trailing = itertools.takewhile(lambda step: step.is_negation, reversed(steps))
    if steps[-1].link == "not_then" and not all(step.within for step in trailing):
        within = within or 7
    return Shape(tuple(steps), within, draw.choice(SKIPS))


def random_records(draw, count, keys="xy"):
    times = itertools.accumulate(draw.choice([0, 0, 1, 1, 1, 2, 4]) for _ in range(count))
    return [{"k": draw.choice(keys), "ts": ts, "letter": draw.choice("aabbc")} for ts in times]


def expected(shape, records, clock, flush):
    """The rows of records that run in (time, arrival) order."""
    order = sorted(range(len(records)), key=lambda position: records[position]["ts"])
    ran, rows = [records[position] for position in order], []
    for key in {record["k"] for record in records}:
        events = [Event(n, r["ts"], r["letter"]) for n, r in enumerate(ran) if r["k"] == key]
        for ts, steps in enumeration.matches(shape, events, clock, flush):
            times = [ran[n]["ts"] for step in steps.values() for n in step]
            positions = {name: [order[n] for n in step] for name, step in steps.items()}
            rows.append((key, ts, times[0], times[-1], positions))
    return rows


def in_order(rows):
    return sorted((*head, sorted(positions.items())) for *head, positions in rows)


def has_limit(shape):
    return shape.within or any(step.within for step in shape.steps)


def fed_in_parts(draw, build, records, **options):
    """A graph and its rows after random cuts, interfaces and restarts."""
    graph, rows = tflo.compile(build, key="k", **options), []
    cuts = sorted(draw.choices(range(len(records) + 1), k=3))
    for start, stop in itertools.pairwise([0, *cuts, len(records)]):
        rows += FEEDS[draw.choice(list(FEEDS))](graph, records[start:stop])
        if draw.random() < 0.6:
            graph = restarted(graph, build, **options)
    return graph, rows


# One seed for a whole case keeps most cases rich in matches. A seed cannot usefully be shrunk.
draws = st.integers(0, 2**32).map(random.Random)


@settings(max_examples=600, phases=[Phase.generate])
@given(draws)
def test_each_match_comes_as_soon_as_it_is_certain(draw):
    shape, records = random_shape(draw), random_records(draw, 14)
    graph, rows = tflo.compile(build_of(shape), key="k"), []
    for count, record in enumerate(records, 1):
        rows += found(graph.push(record))
        wanted = expected(shape, records[:count], record["ts"], flush=False)
        assert in_order(rows) == in_order(wanted), (shape, records[:count])
    clock = records[-1]["ts"]
    if has_limit(shape):
        clock += draw.choice([0, 1, 3, 20])
        rows += found(graph.advance(clock))
        assert in_order(rows) == in_order(expected(shape, records, clock, False)), (shape, records)
    rows += found(graph.flush())
    assert in_order(rows) == in_order(expected(shape, records, clock, True)), (shape, records)
    assert [row[1] for row in rows] == sorted(row[1] for row in rows)


@settings(max_examples=150, phases=[Phase.generate])
@given(draws)
def test_a_skip_leaves_out_only_attempts_that_could_not_win(draw):
    """Random shapes seldom have a loop that rests, or a first start that is sure to win."""
    *earlier, last = (draw.choice(["a", "b", "ab", "ac", "c"]) for _ in range(draw.choice([2, 3])))
    steps = [Step("then", letters, None, (draw.choice([1, 1, 2]),) * 2) for letters in earlier]
    steps[-1] = steps[-1]._replace(times=draw.choice([(1, None), (2, None), (2, 2)]))
    steps = steps[0]._replace(link="when"), *steps[1:], Step("then", last, None)
    shape = Shape(steps, draw.choice([None, None, 6, 12]), draw.choice(SKIPS[1:]))
    records, condition = random_records(draw, 22), draw.choice(list(CONDITIONS.values())[:2])
    graph, rows = fed_in_parts(draw, build_of(shape, condition), records)
    wanted = expected(shape, records, records[-1]["ts"], flush=True)
    assert in_order(rows + found(graph.flush())) == in_order(wanted), (shape, records)


@pytest.mark.parametrize("condition", CONDITIONS)
@settings(max_examples=80, phases=[Phase.generate])
@given(draw=draws)
def test_cuts_interfaces_and_restarts_change_nothing(condition, draw):
    shape, records = random_shape(draw), random_records(draw, 24)
    build = build_of(shape, CONDITIONS[condition])
    graph, rows = fed_in_parts(draw, build, records)
    rows += found(graph.flush())
    assert rows == found(rows_of(build, records)), (shape, records)
    wanted = expected(shape, records, records[-1]["ts"], flush=True)
    assert in_order(rows) == in_order(wanted), (shape, records)


@pytest.mark.parametrize("condition", CONDITIONS)
@settings(max_examples=50, phases=[Phase.generate])
@given(draw=draws)
def test_buffered_records_match_in_time_order_and_keep_their_positions(condition, draw):
    shape, records = random_shape(draw), random_records(draw, 24)
    latest = records[-1]["ts"]
    records.sort(key=lambda record: record["ts"] + draw.randrange(DELAY))
    build, policy = build_of(shape, CONDITIONS[condition]), OutOfOrderPolicy.Buffer(f"{DELAY}ms")
    graph, rows = fed_in_parts(draw, build, records, policy=policy)
    rows += found(graph.flush())
    assert graph.stats.late == 0
    assert in_order(rows) == in_order(expected(shape, records, latest, True)), (shape, records)


@settings(max_examples=100, phases=[Phase.generate])
@given(draws)
def test_a_match_holds_its_records_across_a_restart_after_every_record(draw):
    shape, records = random_shape(draw), random_records(draw, 14)
    build = build_of(shape)
    graph, rows = tflo.compile(build, key="k"), []
    for record in records:
        rows += graph.push(record)
        graph = restarted(graph, build)
    rows += graph.flush()
    assert rows == rows_of(build, records)
    for row, positions in zip(rows, taken(rows), strict=True):
        assert [dict(record) for record in row.value.all()] == [records[p] for p in positions]


@settings(max_examples=40, phases=[Phase.generate])
@given(draws)
def test_match_pattern_gives_the_matches_of_the_graph(draw):
    shape, records = random_shape(draw), random_records(draw, 20)
    pattern = pattern_of(shape, None, as_closure).timestamp("ts", unit="ms")
    wanted = [row.value for row in rows_of(build_of(shape), records)]
    assert list(tflo.stream(records).match_pattern(pattern, key="k")) == wanted
    assert list(tflo.stream(iter(records)).match_pattern(pattern, key="k")) == wanted
    assert drain(tflo.stream(as_async(records)).match_pattern(pattern, key="k")) == wanted


@pytest.mark.parametrize(("before", "after"), [(1, 3), (3, 1), (2, 3)])
@settings(max_examples=15, phases=[Phase.generate])
@given(draw=draws)
def test_n_shards_restart_as_m(before, after, draw):
    shape, records = random_shape(draw), random_records(draw, 60, "uvwxyz")

    def shards(count):
        routers = [HashShard(index, count) for index in range(count)]
        return [tflo.compile(build_of(shape), key="k", router=router) for router in routers]

    old, matches = shards(before), []
    for graph in old:
        matches += tflo.stream(records[:30]).through(graph)
    for graph in shards(after):
        graph.restore([shard.snapshot() for shard in old])
        matches += [*tflo.stream(records[30:]).through(graph), *graph.flush()]
    wanted = expected(shape, records, records[-1]["ts"], flush=True)
    assert in_order(found(matches)) == in_order(wanted), (shape, records)
    for row, positions in zip(matches, taken(matches), strict=True):
        assert [dict(record) for record in row.value.all()] == [records[p] for p in positions]


def test_a_held_back_match_comes_when_the_earlier_attempt_ends_or_at_the_flush():
    loop = Shape((Step("when", "a", times=(3, 3), optional=True), Step("next", "b")), 10, SKIPS[1])
    graph = tflo.compile(build_of(loop), key="k")
    assert FEEDS["push"](graph, spelled("ab")) == []
    held = restarted(graph, build_of(loop))
    assert graph.advance(9) == []
    assert found(graph.advance(10)) == [("k", 10, 1, 1, {"s1": [1]})]
    assert found(held.flush()) == [("k", 1, 1, 1, {"s1": [1]})]


LABEL_CONDITIONS = {
    "b": lambda letter: letter == "b",
    "acd": lambda letter: letter != "b",
    "ad": lambda letter: ~letter.is_in(["b", "c"]),
    "bd": lambda letter: (letter == "b") | (letter == "d"),
    "c": lambda letter: letter.is_in(["b", "c"]) & ~(letter == "b"),
    "": lambda letter: letter.is_in([]),
}


def test_conditions_on_a_label_are_data_and_false_where_it_is_missing():
    records, counts = spelled(["a", "b", None, "c", "d"]), set()
    for letters, condition in LABEL_CONDITIONS.items():
        rows = rows_of(lettered(lambda letter, c=condition: Pattern("p").when(c(letter))), records)
        assert "".join(row.value.first().letter for row in rows) == letters
        counts.add(statistics.compiled)
    assert len(counts) == 1


def test_an_absent_condition_breaks_no_negation():
    build = lettered(
        lambda letter: Pattern("p").when(letter == "a").not_next(letter != "b").within("9ms")
    )
    assert taken(rows_of(build, spelled(["a", None, "a", "c", "a", "b"]))) == [(0,), (4,)]


def test_a_pattern_may_have_62_steps():
    shape = Shape((Step("when", "a"), *(Step("next", "ab"[n % 2]) for n in range(1, 62))))
    for condition in CONDITIONS.values():
        rows = rows_of(build_of(shape, condition), spelled("ab" * 32))
        assert taken(rows) == [tuple(range(62)), tuple(range(2, 64))]
