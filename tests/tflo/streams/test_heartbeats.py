"""Ticks come while a source is quiet, and the source does not notice."""

import asyncio
import contextvars
import itertools
from datetime import UTC, datetime, timedelta

import pytest

from tflo.rows import Tick
from tflo.streams.heartbeats import heartbeat


async def collect(source, every="1ms"):
    return [item async for item in heartbeat(source, every)]


def without_ticks(items):
    return [item for item in items if not isinstance(item, Tick)]


def test_a_busy_source_gets_no_tick_and_no_switch_of_task():
    async def source():
        turns = []
        asyncio.get_running_loop().call_soon(turns.append, None)
        for n in range(1000):
            yield n + len(turns)

    assert asyncio.run(collect(source())) == list(range(1000))


def test_a_quiet_source_gets_ticks_behind_the_wall_clock_and_its_read_goes_on():
    async def main():
        queue = asyncio.Queue()

        async def source():
            yield await queue.get()

        before = datetime.now(UTC)
        beats = heartbeat(source(), every="1ms", lag="1h")
        times = [(await anext(beats)).ts + timedelta(hours=1) for _ in range(3)]
        assert before <= times[0] <= times[2] <= datetime.now(UTC)
        queue.put_nowait("record")
        assert without_ticks([item async for item in beats]) == ["record"]

    asyncio.run(main())


def test_no_record_is_lost_or_read_ahead():
    read = []

    async def source():
        for n, pause in zip(range(60), itertools.cycle([None, 0, 0.001, 0.003, None])):
            read.append(n)
            if pause is not None:
                await asyncio.sleep(pause)
            yield n

    async def main():
        got = []
        async for item in heartbeat(source(), "1ms"):
            await asyncio.sleep(0.001)
            if not isinstance(item, Tick):
                got.append(item)
                assert got == read
        return got

    assert asyncio.run(main()) == list(range(60))


@pytest.mark.parametrize("turns", range(1, 8))
def test_cancellation_at_any_moment_closes_the_source(turns):
    events = []

    async def source():
        events.append("opened")
        try:
            await asyncio.sleep(0)
            yield 1
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.001)
            events.append("closed")

    async def main():
        records = source()
        task = asyncio.create_task(collect(records, "1h"))
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert events in ([], ["opened", "closed"])
        assert records.ag_frame is None
        assert len(asyncio.all_tasks()) == 1

    asyncio.run(main())


@pytest.mark.parametrize("quiet", [False, True])
def test_closing_closes_the_source(quiet):
    async def source():
        if quiet:
            await asyncio.Event().wait()
        yield 1

    async def main():
        records = source()
        beats = heartbeat(records, "1ms")
        await anext(beats)
        await beats.aclose()
        assert records.ag_frame is None

    asyncio.run(main())


@pytest.mark.parametrize("waits", [False, True])
def test_an_error_of_the_source_reaches_the_consumer(waits):
    async def source():
        yield 1
        if waits:
            await asyncio.sleep(0.003)
        raise OSError("gone")

    with pytest.raises(OSError, match="gone"):
        asyncio.run(collect(source()))


def test_a_timeout_in_the_source_does_not_cancel_the_consumer():
    async def source():
        try:
            async with asyncio.timeout(0.005):
                await asyncio.Event().wait()
        except TimeoutError:
            yield "timed out"

    async def main():
        items = []
        async for item in heartbeat(source(), "1ms"):
            items.append(item)
            await asyncio.sleep(0.02)
        return items

    assert without_ticks(asyncio.run(main())) == ["timed out"]


def test_the_source_stays_in_one_task_and_one_context():
    variable = contextvars.ContextVar("variable")

    async def source():
        token = variable.set(1)
        yield asyncio.current_task()
        await asyncio.sleep(0.002)
        yield asyncio.current_task()
        variable.reset(token)

    first, second = without_ticks(asyncio.run(collect(source())))
    assert first is second


def test_a_task_group_in_the_source_reports_its_failure():
    async def fail():
        raise OSError("gone")

    async def source():
        async with asyncio.TaskGroup() as group:
            group.create_task(fail())
            yield 1
            await asyncio.Event().wait()

    async def main():
        async for _ in heartbeat(source(), "1ms"):
            await asyncio.sleep(0.005)

    with pytest.raises(BaseExceptionGroup, match="TaskGroup"):
        asyncio.run(main())


def test_arguments_are_checked_at_once():
    async def source():
        yield 1

    with pytest.raises(TypeError, match="async iterable"):
        heartbeat([1])
    with pytest.raises(ValueError, match="every"):
        heartbeat(source(), every="0s")
    with pytest.raises(ValueError, match="lag"):
        heartbeat(source(), lag="-1s")
