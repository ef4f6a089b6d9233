"""`Stream.batch`, by size, event time and real time."""

import asyncio
import itertools
import random

import pytest

import tflo
from tests.interfaces import as_async
from tests.tflo.streams.test_combining import Live, at, collect, haltingly, random_source
from tflo import Tick
from tflo.streams import batcher

WRAPS = [list, iter, as_async, haltingly]


@pytest.mark.parametrize("wrap", WRAPS)
def test_batches_by_size_and_event_time(wrap):
    rng = random.Random(3)
    for size, within in itertools.product([1, 2, 5, 99], [None, 1, 3, 10]):
        records, expected = random_source(rng, 0), []
        for record in records:
            age = record["ts"] - expected[-1][0]["ts"] if expected else 0
            if not expected or len(expected[-1]) == size or age >= (within or 99):
                expected.append([])
            expected[-1].append(record)
        stream = tflo.stream(wrap(records))
        assert (
            collect(stream.batch(size, within and f"{within}s", timestamp="ts", unit="s"))
            == expected
        )


def test_a_sync_source_is_timed_as_its_records_come(monkeypatch):
    now = [0]
    monkeypatch.setattr(batcher.time, "monotonic_ns", lambda: now[0] * 10**9)
    source = (now[0] for now[0] in (0, 1, 2, 3, 9))
    assert list(tflo.stream(source).batch(9, within="2s")) == [[0, 1], [2, 3], [9]]


def test_nothing_is_read_past_a_full_batch():
    numbers = itertools.count()
    assert next(tflo.stream(numbers).batch(3)) == [0, 1, 2]
    assert next(numbers) == 3

    async def main():
        source = Live(*"abcdef")
        batches = tflo.stream(source).batch(2, within="1h")
        assert await anext(batches) == ["a", "b"]
        await asyncio.sleep(0)
        await batches.aclose()
        assert (source.given, source.closed, len(asyncio.all_tasks())) == (2, 1, 1)

    asyncio.run(main())


def test_a_quiet_source_gives_its_batch_and_goes_on():
    async def main():
        resumed = asyncio.Event()

        async def source():
            yield 1
            await resumed.wait()
            yield 2

        batches = tflo.stream(source()).batch(9, within="10ms")
        assert await anext(batches) == [1]
        resumed.set()
        assert [batch async for batch in batches] == [[2]]
        ticking = tflo.stream(Live(*at(0), Tick(1), *at(1), Tick(5)))
        assert await anext(ticking.batch(9, "5s", timestamp="ts", unit="s")) == at(0, 1)

    asyncio.run(asyncio.wait_for(main(), 30))


@pytest.mark.parametrize("wrap", WRAPS[1:])
@pytest.mark.parametrize("error", [OSError, tflo.OutOfOrderError])
def test_the_open_batch_comes_before_an_error(wrap, error):
    def source():
        yield from at(1, 2, 3)
        if error is OSError:
            raise error
        yield from at(0)

    found = []

    async def main():
        batches = tflo.stream(wrap(source())).batch(2, timestamp="ts")
        async for batch in as_async(batches) if wrap is iter else batches:
            found.append(batch)  # noqa: PERF401

    with pytest.raises(error):
        asyncio.run(main())
    assert found == [at(1, 2), at(3)]


def test_cancellation_closes_the_source_and_keeps_the_open_batch():
    async def main():
        source = Live("a", "b")
        batches = tflo.stream(source).batch(9)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(batches), 0.01)
        assert (source.closed, len(asyncio.all_tasks())) == (1, 1)
        assert [batch async for batch in batches] == [["a", "b"]]

    asyncio.run(main())


@pytest.mark.parametrize(
    "options", [{"size": 0}, {"size": 1.5}, {"within": "0s"}, {"within": "soon"}, {"unit": "s"}]
)
def test_bad_arguments(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        tflo.stream([]).batch(**{"size": 2, **options})
