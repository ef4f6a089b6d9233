"""Async streams: no read-ahead, clean cancellation, and a free event loop."""

import asyncio
import contextlib

import pytest

import tflo
from tests import processes
from tests.graphs import recent_sum, record, ys
from tests.interfaces import as_async, drain, keyed
from tests.tflo.streams.test_streams import PIPES, each_pipe


class Source:
    """An async iterator that is no generator, so only an explicit ``aclose`` closes it."""

    def __init__(self, records):
        self.records, self.asked, self.closed = list(records), 0, False
        self.quiet = asyncio.Event()

    def __aiter__(self):
        return self

    async def __anext__(self):
        self.asked += 1
        if self.records:
            return self.records.pop(0)
        self.quiet.set()
        return await asyncio.Future()

    async def aclose(self):
        self.closed = True


async def cancel_when_quiet(source, rows):
    received = []

    async def consume():
        async for row in rows:
            received.append(row)  # noqa: PERF401

    task = asyncio.create_task(consume())
    task.add_done_callback(lambda _: source.quiet.set())
    await source.quiet.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    return received


@each_pipe
def test_the_source_is_never_read_ahead(pipe):
    async def main():
        source = Source([record()] * 50)
        rows, asked = aiter(pipe(source)), []
        for _ in range(20):
            await asyncio.sleep(0)
            asked.append(source.asked)
            await anext(rows)
        return asked

    assert asyncio.run(main()) == list(range(20))


@each_pipe
def test_cancelling_the_consumer_closes_the_source(pipe):
    async def main():
        source = Source([record()] * 2)
        return len(await cancel_when_quiet(source, pipe(source))), source.closed

    assert asyncio.run(main()) == (2, True)


@each_pipe
def test_closing_the_rows_closes_the_source(pipe):
    async def main():
        source = Source([record()] * 2)
        async with contextlib.aclosing(aiter(pipe(source))) as rows:
            await anext(rows)
        return source.closed

    assert asyncio.run(main())


@pytest.mark.parametrize("bad", [record(x="warm"), record(ts=-1)])
def test_through_goes_on_with_its_source_after_a_bad_record(bad):
    async def main():
        graph, rows = tflo.compile(recent_sum, key="k"), []
        source = as_async([record(), bad, record(x=2)])
        first = tflo.stream(source).through(graph)
        rows.append(await anext(first))
        with pytest.raises(tflo.TfloError):
            await anext(first)
        return rows + [row async for row in tflo.stream(source).through(graph)]

    assert ys(asyncio.run(main())) == [1, 3]


@pytest.mark.parametrize("pipe", [PIPES["tflo"], PIPES["tflo_keyed"]])
def test_a_bad_record_closes_the_source_of_a_whole_stream(pipe):
    source = Source([record(), record(x="warm")])
    with pytest.raises(tflo.FieldError):
        drain(pipe(source))
    assert source.closed


def test_a_graph_goes_on_after_its_consumer_was_cancelled():
    graph, source = tflo.compile(recent_sum, key="k"), Source([record()] * 2)
    asyncio.run(cancel_when_quiet(source, tflo.stream(source).through(graph)))
    assert ys(graph.push(record())) == [3.0]


def test_an_error_of_the_source_reaches_the_consumer():
    async def failing():
        yield record()
        raise ConnectionError("gone")

    with pytest.raises(ConnectionError, match="gone"):
        drain(keyed(failing(), recent_sum))


def test_without_a_key_the_values_come_out_bare():
    outs = drain(tflo.stream(as_async([record(), record()])).tflo(recent_sum))
    assert outs == [{"y": 1.0}, {"y": 2.0}]


COMPILE_IN_A_LOOP = """
    import asyncio, threading
    from numba.core import event
    import tflo
    from tests.graphs import recent_sum, record

    class Watcher(event.Listener):
        compiled, on_the_loop = False, []
        def on_start(self, started):
            Watcher.compiled = True
            if threading.current_thread() is threading.main_thread():
                self.on_the_loop.append(started.data["dispatcher"].py_func.__name__)
        def on_end(self, _):
            pass

    async def source():
        yield record()
        yield record(k=7)

    async def main():
        rows = tflo.stream(source()).tflo_keyed("k", tflo.OutOfOrderPolicy.Error, recent_sum)
        print([row.value["y"] async for row in rows])

    event.register("numba:compile", Watcher())
    asyncio.run(main())
    print("compiled:", Watcher.compiled)
    print("on the loop:", Watcher.on_the_loop)
"""


def test_compiling_happens_off_the_event_loop(tmp_path):
    lines = processes.run(COMPILE_IN_A_LOOP, TFLO_CACHE_DIR=tmp_path / "cache")
    assert lines == ["[1.0, 1.0]", "compiled: True", "on the loop: []"]
