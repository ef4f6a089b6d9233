"""Every event in the table gives the rows of its brute-force definition, in the right order."""

from collections import Counter, defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.brute_force import agrees
from tests.brute_force_events import Phase
from tests.event_cases import EVENT_CASES, LONE_AGGREGATES, MIXED
from tests.graphs import ticked
from tests.interfaces import INTERFACES, in_parts
from tests.table_cases import seeded_stream, streams


def rows_of_one_key(case, parameters, records, end):
    """Ticks of one instant and phase share a row, but each record and each repeat has its own."""
    rows = defaultdict(dict)
    for name, ticks in case.ticks(parameters, records, end).items():
        repeats = Counter()
        for tick in ticks:
            step = (tick.ts, tick.phase, tick.cause if tick.phase is Phase.RECORD else 0)
            rows[*step, repeats[step]][name] = tick
            repeats[step] += 1
    return [rows[step] for step in sorted(rows)]


def place(case, ticks):
    """A row's instant and phase, and its rank among the rows of other keys, if it has one."""
    ts, phase, _, _ = next(iter(ticks.values()))
    causes = {tick.cause for tick in ticks.values()}
    unranked = None in causes or (phase is Phase.FLUSH and len(case.events) > 1)
    return (ts, phase), None if unranked else min(causes)


def assert_as_defined(case, parameters, records, rows, own_clocks=False):
    records = [{**record, "position": i} for i, record in enumerate(records)]
    expected = {}
    for key in dict.fromkeys(record["k"] for record in records):
        own = [record for record in records if record["k"] == key]
        end = (own if own_clocks else records)[-1]["ts"]
        expected[key] = rows_of_one_key(case, parameters, own, end)

    places = []
    for i, (key, ts, values) in enumerate(ticked(rows)):
        assert expected[key], f"row {i} is one too many: {key!r}, {ts}, {values}"
        ticks = expected[key].pop(0)
        places.append(place(case, ticks))
        assert (ts, set(values)) == (places[-1][0][0], set(ticks)), f"row {i}, of key {key!r}"
        for name, tick in ticks.items():
            assert agrees(values[name], tick.value), f"{name} in row {i}, of key {key!r}"
    assert not any(expected.values())

    if not own_clocks:
        instants = [instant for instant, _ in places]
        ranked = [one for one in places if one[1] is not None]
        assert instants == sorted(instants)
        assert ranked == sorted(ranked)


@pytest.mark.parametrize("case", EVENT_CASES + LONE_AGGREGATES, ids=str)
@settings(max_examples=30)
@given(data=st.data(), records=streams())
def test_equals_brute_force(case, data, records):
    parameters = data.draw(case.parameters())
    assert_as_defined(
        case, parameters, records, INTERFACES["list"](case.build(parameters), records)
    )


@pytest.mark.parametrize("case", EVENT_CASES, ids=str)
@pytest.mark.parametrize(("keys", "length"), [(2, 60), (3, 6), (25, 9)])
def test_equals_brute_force_on_a_long_stream(case, keys, length):
    records = seeded_stream(300, keys=[f"key {i}" for i in range(keys)])
    parameters = case.with_window(length)
    rows = INTERFACES["list"](case.build(parameters), records)
    assert rows
    assert_as_defined(case, parameters, records, rows)


@pytest.mark.parametrize("case", EVENT_CASES, ids=str)
@settings(max_examples=10)
@given(data=st.data(), records=streams(), by_key=st.booleans())
def test_equals_brute_force_when_each_key_has_its_own_clock(case, data, records, by_key):
    records = sorted(records, key=lambda record: record["k"]) if by_key else records
    parameters = data.draw(case.parameters())
    rows = INTERFACES["list"](case.build(parameters), records, clock="key")
    assert_as_defined(case, parameters, records, rows, own_clocks=True)


def test_equals_brute_force_without_a_key():
    records, parameters = seeded_stream(200, keys=[None]), MIXED.with_window(7)
    parts = [("push", records[:90]), ("polars", records[90:])]
    assert_as_defined(
        MIXED, parameters, records, in_parts(MIXED.build(parameters), parts, key=None)
    )
