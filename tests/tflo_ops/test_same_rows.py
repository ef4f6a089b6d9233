"""The promise, for every operator in the table: the same records give the same bits."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tflo
from tests.brute_force import read
from tests.frames import frame_of
from tests.interfaces import FEEDS, INTERFACES, bits, in_parts
from tests.table_cases import CASES, seeded_stream, streams
from tflo import Absent

pytestmark = pytest.mark.parametrize("case", CASES, ids=str)


def reference(build, records):
    return bits(INTERFACES["push"](build, records))


@st.composite
def cut(draw, records):
    """The records in parts, some of them empty, each with its own way of being fed."""
    cuts = sorted(draw(st.lists(st.integers(0, len(records)), min_size=1, max_size=5)))
    return [
        (draw(st.sampled_from(list(FEEDS))), records[start:end])
        for start, end in itertools.pairwise([0, *cuts, len(records)])
    ]


def test_through_every_interface(case):
    records, build = seeded_stream(150), case.build(case.with_window(12))
    expected = reference(build, records)
    assert expected
    for name, interface in INTERFACES.items():
        assert bits(interface(build, records)) == expected, name


@settings(max_examples=10)
@given(data=st.data(), records=streams())
def test_at_any_cuts_and_with_interfaces_mixed(case, data, records):
    build = case.build(data.draw(case.parameters()))
    assert bits(in_parts(build, data.draw(cut(records)))) == reference(build, records)


@settings(max_examples=5)
@given(data=st.data(), records=streams(shortest=10))
def test_other_keys_make_no_difference(case, data, records):
    build, key = case.build(data.draw(case.parameters())), records[-1]["k"]
    alone = reference(build, [record for record in records if record["k"] == key])
    assert [row for row in reference(build, records) if row[0] == key] == alone


@settings(max_examples=5)
@given(data=st.data(), records=streams(shortest=10))
def test_absent_input_leaves_no_trace(case, data, records):
    def answered(rows):
        passed_through = (Absent.Missing, Absent.DomainError)
        return [row for row in rows if not any(v in passed_through for v in row[2].values())]

    build = case.build(data.draw(case.parameters()))
    present = [record for record in records if not isinstance(read(record["x"]), Absent)]
    with_absent = answered(INTERFACES["push"](build, records))
    assert bits(with_absent) == reference(build, present)


@pytest.fixture(scope="module")
def large_frame():
    """Enough rows for each half to be spread over threads, with one key much the busiest."""
    keys = [f"key {i}" for i in range(200)] + ["busy"] * 100
    return frame_of("polars", seeded_stream(140_000, keys))


def test_on_any_number_of_threads(case, large_frame):
    def run(threads, parts):
        graph = tflo.compile(case.build(case.with_window(300)), key="k", threads=threads)
        return [graph.run(part, reasons=True) for part in parts]

    halves = [large_frame[:70_000], large_frame[70_000:]]
    (whole,) = run(1, [large_frame])
    for threads in (2, 5):
        first, second = run(threads, halves)
        assert first.vstack(second).equals(whole)
