"""Streams are lazy: what is read, and when."""

import itertools
from collections import deque
from collections.abc import Sequence

import pytest

import tflo
from tests.graphs import recent_sum, record, ys
from tests.interfaces import keyed

PIPES = {
    "tflo": lambda source: tflo.stream(source).tflo(recent_sum),
    "tflo_keyed": lambda source: keyed(source, recent_sum),
    "through": lambda source: tflo.stream(source).through(tflo.compile(recent_sum, key="k")),
}
each_pipe = pytest.mark.parametrize("pipe", PIPES.values(), ids=PIPES)


@each_pipe
def test_an_iterator_is_never_read_ahead(pipe):
    asked = []

    def endless():
        for i in itertools.count():
            asked.append(i)
            yield record(ts=i)

    rows = iter(pipe(endless()))
    assert asked == []
    for n in range(1, 200):
        next(rows)
        assert len(asked) == n


def test_a_huge_sequence_is_read_in_chunks():
    class Huge(Sequence):
        def __len__(self):
            return 10**12

        def __getitem__(self, i):
            if isinstance(i, slice):
                return [self[j] for j in range(*i.indices(len(self)))]
            assert i < 10**6
            return record(ts=i)

    assert ys(itertools.islice(keyed(Huge(), recent_sum), 3)) == [1.0, 2.0, 3.0]


@pytest.mark.parametrize("source", [list, tuple, deque, iter])
def test_a_long_source_gives_each_row_once(source):
    records = [record(ts=i) for i in range(20_000)]
    assert ys(keyed(source(records), recent_sum)) == [min(i + 1, 10_000) for i in range(20_000)]


@each_pipe
@pytest.mark.parametrize("source", [list, iter])
def test_an_empty_source_gives_no_rows(pipe, source):
    assert list(pipe(source([]))) == []


@pytest.mark.parametrize("source", [list, iter])
def test_through_takes_only_what_was_yielded_and_does_not_flush(source):
    graph = tflo.compile(recent_sum, key="k")
    for seen, _ in enumerate(tflo.stream(source([record()] * 100)).through(graph), start=1):
        assert graph.stats.records == seen
        if seen == 3:
            break
    assert ys(tflo.stream(source([record()])).through(graph)) == [4.0]
    assert ys(graph.push(record())) == [5.0]


@pytest.mark.parametrize("source", [list, iter])
@pytest.mark.parametrize(
    ("bad", "error"), [(record(ts=-1), tflo.OutOfOrderError), (record(x="warm"), tflo.FieldError)]
)
def test_the_rows_before_a_bad_record_come_out(source, bad, error):
    rows = iter(keyed(source([record(), record(), bad, record()]), recent_sum))
    assert ys([next(rows), next(rows)]) == [1.0, 2.0]
    with pytest.raises(error):
        next(rows)


def test_an_error_of_the_source_reaches_the_consumer_and_spares_the_graph():
    def failing():
        yield record()
        raise ConnectionError("gone")

    graph = tflo.compile(recent_sum, key="k")
    with pytest.raises(ConnectionError, match="gone"):
        list(tflo.stream(failing()).through(graph))
    assert ys(graph.push(record())) == [2.0]


def test_a_source_may_reuse_one_dict():
    def reusing():
        shared = record()
        for shared["ts"] in range(3):
            yield shared

    rows = list(keyed(reusing(), recent_sum))
    assert [(row.ts, row.value["y"]) for row in rows] == [(0, 1.0), (1, 2.0), (2, 3.0)]


def test_a_source_must_be_iterable():
    with pytest.raises(TypeError):
        list(tflo.stream(3).tflo(recent_sum))
