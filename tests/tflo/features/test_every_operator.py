"""Every row of the operator table under an over, on a side source, and in a peek.

Each graph has so many operators that it is compiled one operator at a time, which other graphs
can then reuse.
"""

from types import SimpleNamespace

import pytest

import tflo
from tests.brute_force import agrees
from tests.brute_force_events import Phase
from tests.event_cases import EVENT_CASES, EventCase, among
from tests.frames import frame_of
from tests.interfaces import FEEDS, bits, plain, restarted, rows_of_frame
from tests.operator_table import AGGREGATES, CLOSING_WINDOWS, DETECTORS, INDICATORS, WINDOWED
from tests.operator_table.policies import CEL, REGO, TEST
from tests.operator_table.rows import COUNT, DURATION, PLAIN, Form
from tests.operator_table.steps import CONDITIONAL, FAMILIES, HISTORY, SELECTION
from tests.table_cases import Case, seeded_stream
from tests.tflo.features.jobs import MISSING, WARMING

STEP_EVENTS = among(SELECTION, "when", "changes", "throttle")
STEPS = [op for family in FAMILIES.values() for op in family if op not in STEP_EVENTS]
FORMS = [COUNT, DURATION, Form("count", True, True), Form("duration", True, True)]
CASES = [
    *(Case(tuple(op for op in WINDOWED if form in op.forms), form) for form in FORMS),
    Case((*STEPS, *CONDITIONAL), PLAIN),
    Case(tuple(INDICATORS), PLAIN),
]
each_case = pytest.mark.parametrize("case", CASES, ids=str)
LENGTH = 6
RECORDS = seeded_stream(150)
RECORDS = [{**r, "x": None} if n % 13 == 3 else r for n, r in enumerate(RECORDS)]
QUERIES = [
    {"k": key, "ts": ts + wait}
    for ts in [-9, *sorted({record["ts"] for record in RECORDS})[::4]]
    for wait in (0, 3)
    for key in ("a", "b")
]
QUERIES.sort(key=lambda query: query["ts"])


def own_build(case):
    return case.build(case.with_window(LENGTH))


def under_over(build):
    return lambda t: {name: output.over("k") for name, output in build(t).items()}


def on_side(build):
    """The same operators, but of the fields of a side source."""
    return lambda t: build(
        SimpleNamespace(timestamp=t.timestamp, prop=lambda name: t.source("side").prop(name))
    )


def in_time_order(records, queries):
    """(Is it a query, the record or query) pairs. Records come first among equal times."""
    pairs = [(False, record) for record in records] + [(True, query) for query in queries]
    return sorted(pairs, key=lambda pair: (pair[1]["ts"], pair[0]))


def before(query):
    return [r for r in RECORDS if r["k"] == query["k"] and r["ts"] <= query["ts"]]


def query_frame():
    return frame_of("polars", QUERIES, ("k", "ts"))


@each_case
def test_under_an_over_it_equals_the_graph_with_that_key(case):
    build = own_build(case)
    expected = [
        values for _, _, values in bits(FEEDS["push"](tflo.compile(build, key="k"), RECORDS))
    ]
    graph = tflo.compile(under_over(build))
    rows = FEEDS["push"](graph, RECORDS[:70])
    rows += FEEDS["polars"](restarted(graph, under_over(build), key=None), RECORDS[70:])
    assert [values for _, _, values in bits(rows)] == expected


@pytest.mark.parametrize("policy", [CEL, REGO, TEST], ids=lambda row: row.name)
def test_a_policy_is_the_same_under_an_over_and_in_a_peek(policy):
    graph = tflo.compile(lambda t: policy.build(t).over("k"))
    records = RECORDS[:20]
    for record, (_, expected) in zip(records, policy.define(records), strict=True):
        assert agrees(graph.peek(record).value, expected)
        assert agrees(graph.push(record)[0].value, expected)


@pytest.mark.parametrize(
    "case", [*EVENT_CASES, *(Case((op,), PLAIN) for op in STEP_EVENTS)], ids=str
)
def test_an_event_is_refused_under_an_over_and_is_none_in_a_peek(case):
    build = own_build(case)
    graph = tflo.compile(build, key="k")
    for name in graph.peek(RECORDS[0]).value.keys() - {"sliding_mean"}:
        # A window that closes does not even have the method.
        with pytest.raises((AttributeError, TypeError, ValueError), match="over"):
            tflo.compile(lambda t, name=name: build(t)[name].over("k"))
    for record in RECORDS[:40]:
        snapshot, peeked = graph.snapshot(), graph.peek(record).value
        assert all(v is None for name, v in peeked.items() if name != "sliding_mean")
        assert graph.snapshot() == snapshot
        graph.push(record)


@each_case
@pytest.mark.parametrize(("length", "count"), [(LENGTH, 60), (40, 220)])
def test_a_peek_equals_the_push_that_follows_and_changes_nothing(case, length, count):
    build = case.build(case.with_window(length))
    graph, records = tflo.compile(build, key="k"), seeded_stream(count)
    rows = []
    for record in records:
        snapshot = graph.snapshot()
        graph.peek({**record, "ts": record["ts"] + 25, "x": 0.5})
        rows.append(graph.peek(record))
        assert graph.snapshot() == snapshot
        assert bits(plain(graph.push(record))) == bits(plain(rows[-1:]))
    assert bits(plain(rows)) == bits(FEEDS["push"](tflo.compile(build, key="k"), records))


def with_no_sample(operator, parameters, records, now, x):
    """What a window gives at a record that is no sample, which is one where `where=` is false."""
    if not parameters["where"]:
        records = [{**record, "c": 1.0} for record in records]
    records = [*records, {"ts": now, "x": x, "c": 0.0}]
    return operator.define(records, **{**parameters, "where": True})[-1][1]


def last_of(operator, parameters, records):
    return operator.define(records, **parameters)[-1][1]


def with_another(operator, parameters, records, now, x):
    return last_of(operator, parameters, [*records, {"ts": now, "x": x}])


def with_no_condition(operator, parameters, records, now):
    return last_of(operator, parameters, [*records, {"ts": now, "x": None, "c": None}])


def samples_among(records):
    return [r for r in records if r["x"] is not None and abs(r["x"]) < float("inf")]


LOOKING_BACK = among(HISTORY, "prev", "lag", "lag_duration", "time_since")
HOLDING = dict.fromkeys(["cummax", "cummin", "deadband"], WARMING)
HOLDING |= dict.fromkeys(["cumcount", "streak", "cumsum"], 0.0)
HOLDING |= {"cumprod": 1.0, "scan": 1.0, "scan_jit": 1.0}
"""The operators that hold a running result, with what it is before any sample."""


def held(operator, parameters, records, now):
    """What an operator gives at a time when its field is left out."""
    if operator in WINDOWED:
        return with_no_sample(operator, parameters, records, now, None)
    if operator in CONDITIONAL:
        return with_no_condition(operator, parameters, records, now)
    if operator in LOOKING_BACK:
        return with_another(operator, parameters, records, now, 1.0)
    samples = samples_among(records)
    if operator.name in HOLDING:
        return last_of(operator, parameters, samples) if samples else HOLDING[operator.name]
    if operator.name == "drawdown" and not samples:  # In `cummax() - x`, the leftmost absence wins.
        return WARMING
    return with_another(operator, parameters, records, now, None)


def assert_each_agrees(case, rows, define):
    parameters, wrong = case.with_window(LENGTH), {}
    assert [row[:2] for row in rows] == [(query["k"], query["ts"]) for query in QUERIES]
    for query, (_, _, values) in zip(QUERIES, rows, strict=True):
        for op in case.operators:
            expected = define(op, parameters[op.name], before(query), query["ts"])
            if not agrees(values[op.name], expected):
                wrong.setdefault(op.name, (query, values[op.name], expected))
    assert not wrong, "\n".join(map(str, wrong.items()))


@each_case
def test_with_its_field_left_out_it_answers_from_what_it_holds(case):
    graph, rows = tflo.compile(own_build(case), key="k"), []
    for is_query, record in in_time_order(RECORDS, QUERIES):
        if is_query:
            snapshot = graph.snapshot()
            rows += plain([graph.peek(record)])
            assert graph.snapshot() == snapshot
        else:
            graph.push(record)
    asked = tflo.compile(own_build(case), key="k")
    answers = asked.run(frame_of("polars", RECORDS), at=query_frame(), inclusive=True, reasons=True)
    assert bits(rows_of_frame(answers)) == bits(rows)
    if case.operators[0] not in INDICATORS:
        assert_each_agrees(case, rows, held)


def read_of_a_side_source(operator, parameters, records, now):
    """What a main record reads of an operator that steps on a side source."""
    x = records[-1]["x"] if records else None
    is_decaying = operator.name.startswith("ema") and operator.name != "ema_sum"
    if operator in WINDOWED and not isinstance(parameters["window"], int) and not is_decaying:
        result = with_no_sample(operator, parameters, records, now, x)
        return WARMING if result is MISSING and not records else result
    if not records:
        return {"is_absent": True, "fill": 0.5}.get(operator.name, WARMING)
    if operator.name in ("lag_duration", "time_since"):
        return with_another(operator, parameters, records, now, 1.0)
    if operator.name == "lag_duration_where":
        return with_no_condition(operator, parameters, records, now)
    if operator.name == "forward_fill_duration":
        return with_another(operator, parameters, records, now, None)
    return last_of(operator, parameters, records)


def side_rows(build):
    """The rows of the queries as main records, by pushes with a restart. Frames must agree."""
    graph, rows = tflo.compile(on_side(build), key="k"), []
    for n, (is_query, record) in enumerate(in_time_order(RECORDS, QUERIES)):
        rows += plain(graph.push(record, source=None if is_query else "side"))
        if n % 50 == 0:
            graph = restarted(graph, on_side(build))
    sources = {"side": frame_of("polars", RECORDS)}
    result = tflo.compile(on_side(build), key="k").run(query_frame(), sources=sources, reasons=True)
    # An output with fields has no column for the reason that it is absent.
    shown = [
        (key, ts, {n: None if v is WARMING and n not in result else v for n, v in values.items()})
        for key, ts, values in rows
    ]
    assert bits(rows_of_frame(result)) == bits(shown)
    return rows


@pytest.mark.parametrize("case", CASES[:-1], ids=str)
def test_on_a_side_source_it_is_as_last_computed_or_time_has_moved_on(case):
    assert_each_agrees(case, side_rows(own_build(case)), read_of_a_side_source)


def test_an_indicator_on_a_side_source_is_as_last_computed():
    build = own_build(CASES[-1])
    own = FEEDS["push"](tflo.compile(build, key="k"), RECORDS)
    for key, now, values in side_rows(build):
        earlier = [last for k, ts, last in own if k == key and ts <= now]
        assert values == (earlier[-1] if earlier else dict.fromkeys(values, WARMING))


ALL_EVENTS = EventCase("all", tuple(DETECTORS), tuple(CLOSING_WINDOWS), among(AGGREGATES, "sum"))


def test_a_side_event_is_read_as_its_last_tick_and_its_timers_give_rows():
    parameters, end = ALL_EVENTS.with_window(LENGTH), max(RECORDS[-1]["ts"], QUERIES[-1]["ts"])

    def build(t):
        steps = {op.name: op.build(t, **op.example) for op in STEP_EVENTS}
        return ALL_EVENTS.build(parameters)(t) | steps

    rows = side_rows(build)
    for key in ("a", "b"):
        records = [{**r, "position": n} for n, r in enumerate(RECORDS) if r["k"] == key]
        ticks = ALL_EVENTS.ticks(parameters, records, end)
        for op in STEP_EVENTS:
            results = op.define(records, **op.example)
            ticks[op.name] = [(ts, Phase.RECORD, None, value) for ts, value in results]
        for name, own in ticks.items():
            timers = [tick for tick in own if tick[1] in (Phase.REACHED, Phase.PASSED)]
            expected = [(ts, phase, value) for ts, phase, _, value in timers]
            for now in (query["ts"] for query in QUERIES if query["k"] == key):
                past = [tick[3] for tick in own if tick[:2] <= (now, Phase.RECORD)]
                expected.append((now, Phase.RECORD, past[-1] if past else WARMING))
            expected.sort(key=lambda one: one[:2])
            got = [(ts, v[name]) for k, ts, v in rows if k == key and v[name] is not None]
            assert [ts for ts, _ in got] == [ts for ts, _, _ in expected], name
            for (ts, value), (_, _, exact) in zip(got, expected, strict=True):
                assert agrees(value, exact), (name, key, ts)
