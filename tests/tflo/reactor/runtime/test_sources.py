"""Each kind of accumulator and source, in a running reactor."""

import asyncio
import itertools
from collections import Counter

import pytest

import tflo
from tests.tflo.reactor.live import crashing, live, reading, recorder, send, sums, until
from tflo.reactor import (
    Accumulator,
    Health,
    Message,
    Runtime,
    batch_accumulator,
    passthrough_accumulator,
    polling_accumulator,
    register_backend,
    state_accumulator,
    stream_accumulator,
    window_accumulator,
)
from tflo_cep import Pattern


def dead(runtime):
    return [letter.payload for letter in runtime.reactor("r").dead_letters()]


def append(path, text):
    with path.open("a") as file:
        file.write(text)


@live
async def test_a_passthrough_maps_filters_and_outlives_a_bad_event():
    @passthrough_accumulator
    def a(event):
        return event["x"] or None

    graph, seen = recorder("a", strategy="sequential")
    async with Runtime(graph) as runtime:
        await send(runtime, "a", {"x": 1}, {"x": 0}, {}, {"x": 2})
        assert dead(runtime) == [{}]
        (summary,) = runtime.accumulators()
        assert (summary["events"], summary["boundaries"], summary["health"]) == (4, 2, "Live")
    assert seen == [1, 2]


@live
async def test_polling_skips_none_and_outlives_a_failure():
    answers = iter([1, None, 0, 2])

    @polling_accumulator(interval="2ms")
    def a():
        answer = next(answers, None)
        return answer if answer is None else 2 // answer

    graph, seen = recorder("a", strategy="sequential")
    async with Runtime(graph):
        await until(lambda: len(seen) == 2)
    assert seen == [2, 1]


@live
async def test_a_batch_ends_at_its_size_after_a_fire_and_at_shutdown():
    batch_accumulator(max_buffer_size=3, name="b")(list)
    graph, seen = recorder("b", "other")
    async with Runtime(graph) as runtime:
        await send(runtime, "b", 1, 2)
        assert seen == []
        await send(runtime, "b", 3)
        await send(runtime, "b", 4)
        await send(runtime, "other", "o")
        assert seen == [([1, 2, 3], None), (None, "o"), ([4], "o")]
        await send(runtime, "b", 5)
    assert seen[3:] == [([5], "o")]


@live
async def test_a_batch_ends_at_its_interval_and_is_never_empty():
    batch_accumulator(flush_interval="5ms", name="b")(list)
    graph, seen = recorder("b")
    async with Runtime(graph) as runtime:
        await runtime.send("b", 1)
        await until(lambda: seen)
        await asyncio.sleep(0.03)
    assert seen == [[1]]


@live
async def test_a_bad_event_spares_its_batch():
    @batch_accumulator(max_buffer_size=3)
    def b(events):
        return sum(event["x"] for event in events)

    graph, seen = recorder("b")
    async with Runtime(graph) as runtime:
        await send(runtime, "b", {"x": 1}, {}, {"x": 2})
        assert dead(runtime) == [{}]
    assert seen == [3]


@pytest.mark.parametrize(("capacity", "last"), [(2, [2, 3]), (-1, [1, 2, 3])])
@live
async def test_a_history_outlasts_a_restart(capacity, last, tmp_path):
    state_accumulator(capacity, name="h")(list)
    graph, seen = recorder("h", strategy="sequential")
    for events in ([1, 2], [3]):
        async with Runtime(graph, store=tmp_path / "db") as runtime:
            await send(runtime, "h", *events)
    assert seen == [[1], [1, 2], last]


@pytest.mark.parametrize("first", [Runtime, crashing])
@live
async def test_init_takes_up_the_checkpoint(first, store_url):
    class Total(Accumulator):
        name = "total"

        async def init(self, context):
            self.total = context.checkpoint or 0

        def process(self, event):
            self.total += event
            return self.total

        def checkpoint(self):
            return self.total

    graph, seen = recorder("total", strategy="sequential")
    for start, events in ((first, [1, 2]), (Runtime, [4])):
        async with start(graph, store=store_url) as runtime:
            await send(runtime, "total", *events)
    assert seen == [1, 3, 7]


@live
async def test_nothing_fires_until_every_accumulator_has_started():
    gate = asyncio.Event()

    class Slow(Accumulator):
        name = "slow"

        async def init(self, context):
            await gate.wait()

    graph, seen = recorder("a", "slow")
    async with Runtime(graph) as runtime:
        handle = runtime.reactor("r")
        await runtime.send("a", 1)
        await asyncio.sleep(0.02)
        assert (handle.health, handle.status()["waiting"], seen) == (Health.Warming, ["slow"], [])
        gate.set()
        await runtime.idle()
        assert (handle.health, seen) == (Health.Live, [(1, None)])


@live
async def test_a_failed_source_degrades_its_reactor_until_it_is_back():
    broken, starts = asyncio.Event(), itertools.count()

    class Feed(Accumulator):
        name = "feed"

        async def events(self):
            if not broken.is_set():
                yield next(starts)
                await broken.wait()
            raise ConnectionError("cut")

    graph, seen = recorder("feed", "a", strategy="sequential")
    async with Runtime(graph) as runtime:
        handle = runtime.reactor("r")
        await until(lambda: seen and handle.health is Health.Live)
        broken.set()
        await until(lambda: handle.health is Health.Degraded)
        assert handle.status()["disconnected"] == ["feed"]
        assert "cut" in runtime.accumulators()[0]["error"]
        await send(runtime, "a", "still")
        broken.clear()
        await until(lambda: len(seen) == 3 and handle.health is Health.Live)
    assert seen == [(0, None), (0, "still"), (1, "still")]


@pytest.mark.parametrize("called", [False, True])
@live
async def test_an_async_iterable_feeds_every_reactor_that_reads_it(called):
    async def numbers():
        for n in range(20):
            yield n

    one, first = recorder("a", strategy="sequential", capacity=2)
    two, second = recorder("a", name="two", strategy="sequential")
    async with Runtime(one, two, sources={"a": numbers() if called else numbers}):
        await until(lambda: len(first) == len(second) == 20)
    assert first == second == list(range(20))


@live
async def test_json_lines_waits_for_whole_lines_and_skips_bad_ones(tmp_path):
    path = tmp_path / "events.jsonl"
    stream_accumulator("jsonl", path, name="s")(lambda event: event["x"])
    graph, seen = recorder("s", strategy="sequential")
    async with Runtime(graph) as runtime:
        append(path, '{"x": 1}\nnot json\n\n{}\n{"x": 2}\n{"x": 3')
        await until(lambda: seen == [1, 2])
        append(path, "4}\n")
        await until(lambda: len(seen) == 3)
        assert dead(runtime) == [b"not json\n", {}]
    assert seen == [1, 2, 34]


@pytest.mark.parametrize("first", [Runtime, crashing])
@live
async def test_a_stream_goes_on_from_its_position_and_state(first, store_url, tmp_path):
    path = tmp_path / "events.jsonl"

    @stream_accumulator("jsonl", path, state=Counter)
    def s(event, counts):
        counts[event] += 1
        return event, counts[event]

    graph, seen = recorder("s", strategy="sequential")
    append(path, '"a"\n"a"\n"b')
    async with first(graph, store=store_url) as runtime:
        await until(lambda: len(seen) == 2)
        await runtime.idle()
    append(path, '"\n"a"\n')
    async with Runtime(graph, store=store_url):
        await until(lambda: len(seen) >= 4)
    assert seen == [("a", 1), ("a", 2), ("b", 1), ("a", 3)]


@live
async def test_a_message_whose_offset_was_committed_outlasts_a_crash(store_url):
    committed = [0]

    class Log:
        def __init__(self, topic, group):
            self.messages = [Message(b"%d" % n, n) for n in topic if n > committed[-1]]

        async def open(self, position): ...

        async def read(self):
            return [self.messages.pop(0)] if self.messages else await asyncio.Future()

        async def commit(self, position):
            committed.append(position)

        async def close(self): ...

    register_backend("test_log", Log)
    stream_accumulator("test_log", [1, 2, 3], name="s")(int)
    graph, seen = recorder("s", strategy="sequential")
    async with crashing(graph, store=store_url, paused=True):
        await until(lambda: committed[-1] == 3)
    async with Runtime(graph, store=store_url) as runtime:
        await runtime.idle()
    assert seen == [1, 2, 3]


@pytest.mark.parametrize("policy", [tflo.OutOfOrderPolicy.Error, tflo.OutOfOrderPolicy.Drop])
@pytest.mark.parametrize(
    "bad", [reading(0), {"key": "a", "x": 1.0}, {"key": "a", "ts": 6}, reading(6, "text"), 7]
)
@live
async def test_a_bad_event_spares_its_window(bad, policy):
    window_accumulator("w", sums, key="key", policy=policy)
    graph, seen = recorder("w")
    async with Runtime(graph) as runtime:
        await send(runtime, "w", reading(5), bad, reading(7))
        assert dead(runtime) == [bad]
    assert [(row.ts, row.value) for row in seen] == [(5, 1), (7, 2)]


def rise(t):
    t.timestamp("ts", unit="s")
    return Pattern("rise").when(lambda e: e.x == 1, name="a").then(lambda e: 4 / e.x == 2, name="b")


@live
async def test_a_pattern_outlives_a_closure_that_raises_and_a_restart(tmp_path):
    window_accumulator("w", rise, key="key")
    graph, seen = recorder("w")
    async with Runtime(graph, store=tmp_path / "db", paused=True) as runtime:
        await send(runtime, "w", reading(1), reading(2, 0.0), reading(3, 2.0), reading(4))
    async with Runtime(graph, store=tmp_path / "db") as runtime:
        await send(runtime, "w", reading(5, 2.0))
        assert dead(runtime) == [reading(2, 0.0)]
    assert [(row.value.start, row.value.last().ts) for row in seen] == [(1, 3), (4, 5)]


@live
async def test_a_shutdown_does_not_flush_a_window(tmp_path):
    window_accumulator("w", sums, key="key", policy=tflo.OutOfOrderPolicy.Buffer("5s"))
    graph, seen = recorder("w")
    async with Runtime(graph, store=tmp_path / "db") as runtime:
        await send(runtime, "w", reading(2))
    assert seen == []
    async with Runtime(graph, store=tmp_path / "db") as runtime:
        await send(runtime, "w", reading(1), reading(20))
    assert [(row.ts, row.value) for row in seen] == [(1, 1), (2, 2)]


@live
async def test_a_last_object_with_no_newline_counts_once_it_is_whole(tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_text('{"n": 1}\n{"n": {"m": 2}')

    @stream_accumulator(type="jsonl", topic=str(path))
    def a(message):
        return message["n"]

    graph, seen = recorder("a", strategy="sequential")
    async with Runtime(graph) as runtime:
        for count, text in enumerate(["}", '\n{"n": 3}'], 1):
            await until(lambda n=count: len(seen) == n)
            append(path, text)
        await until(lambda: len(seen) == 3)
        assert dead(runtime) == []
    assert seen == [1, {"m": 2}, 3]


@live
async def test_dead_letters_are_logged_ever_more_rarely(caplog):
    window_accumulator("a", sums, key="key")
    graph, seen = recorder("a")
    async with Runtime(graph) as runtime:
        await send(runtime, "a", *(reading(ts, x="1.5") for ts in range(120)))
    assert seen == []
    for message, count in zip(caplog.messages, (1, 10, 100), strict=True):
        assert f"({count} since the start). FieldError: The field 'x' has '1.5'" in message


def lines():
    yield 1


@pytest.mark.parametrize("source", [[1], iter([1]), lines, "events.csv"])
def test_a_source_that_is_not_async_is_refused_at_once(source):
    with pytest.raises(TypeError, match=r"The source 'a' must be an async iterable.*runtime\.send"):
        Runtime(sources={"a": source})
