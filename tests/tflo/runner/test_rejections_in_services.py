"""In a reactor, a failing timer or buffered record is one dead letter, and all else goes on."""

import asyncio
import contextlib
import functools

import pytest

import tflo
from tests.graphs import timed
from tests.tflo.reactor.live import crashing, live, reading, recorder, send
from tflo.reactor import Runtime, registry, window_accumulator
from tflo.runner.runner import Runner
from tflo_cep import Pattern

BUFFER = tflo.OutOfOrderPolicy.Buffer("5s")
inverses = timed(lambda x: x.map(lambda value: 1 / value).mean("10s"), "s")
inverse_sums = timed(lambda x: x.tumbling("10s").sum().map(lambda value: 1 / value), "s")


@live
async def test_a_failing_timer_is_one_dead_letter(tmp_path):
    window_accumulator("w", inverse_sums, key="key")
    graph, seen = recorder("w")
    events = [reading(25, 0.0, "odd") if n == 25 else reading(n, key=n % 2) for n in range(400)]
    for part in (events[:200], events[200:]):
        async with Runtime(graph, store=tmp_path / "store.db") as runtime:
            await send(runtime, "w", *part)
            (letter,) = runtime.reactor("r").dead_letters()
    assert (letter.payload, "'odd'" in letter.error, len(seen)) == (tflo.Tick(30), True, 78)


@pytest.mark.parametrize("first", [Runtime, crashing])
@live
async def test_a_buffered_record_is_a_whole_dead_letter_even_after_a_restart(tmp_path, first):
    window_accumulator("w", inverses, key="key", policy=BUFFER)
    graph, seen = recorder("w")
    events = [{**reading(n, float(n != 20), n % 7), "unread": [n]} for n in range(100)]
    async with first(graph, store=tmp_path / "store.db") as runtime:
        await send(runtime, "w", *events[:22])
    async with Runtime(graph, store=tmp_path / "store.db") as runtime:
        await send(runtime, "w", *events[22:])
        assert [letter.payload for letter in runtime.reactor("r").dead_letters()] == [events[20]]
    assert sorted({row.ts for row in seen}) == [n for n in range(95) if n != 20]


def test_a_record_that_a_backfill_buffered_is_a_dead_letter_with_the_fields_that_were_read():
    graph = tflo.compile(inverses, key="key", policy=BUFFER)
    graph.push({**reading(1, 0.0), "unread": 1})
    (failure,) = Runner(graph).feed([reading(50)], str).failures
    assert (failure.is_own, failure.receipt) == (False, None)
    assert (failure.rejection.position, failure.rejection.fields) == (0, reading(1, 0.0))


@live
async def test_a_graph_that_is_broken_stops_its_reactor_and_blames_no_event(monkeypatch):
    graphs, prepare = [], tflo.Graph.prepare
    monkeypatch.setattr(tflo.Graph, "prepare", lambda graph: graphs.append(graph) or prepare(graph))
    window_accumulator("w", inverses, key="key")
    async with Runtime(recorder("w")[0]) as runtime:
        handle = runtime.reactor("r")
        with pytest.raises(ZeroDivisionError):  # It stands in for running out of memory.
            graphs[-1].run({"key": ["a"], "ts": [0], "x": [0.0]})
        await runtime.send("w", reading(1))
        assert (handle.health.name, handle.dead_letters()) == ("Stopped", [])


def falls(t):
    t.timestamp("ts", unit="s")
    return Pattern("fall").when(lambda e: e.x > 0).then(lambda e: e.x < 0).within("1m")


@live
async def test_a_record_that_no_checkpoint_could_hold_is_one_dead_letter(tmp_path):
    window_accumulator("w", falls, key="key")
    graph, seen = recorder("w")
    deep = functools.reduce(lambda inner, _: [inner], range(200), [])
    for part in ([reading(1) | {"tags": {"a"}}, reading(2) | {"tags": deep}], [reading(3, -1)]):
        async with Runtime(graph, store=tmp_path / "store.db") as runtime:
            await send(runtime, "w", *part)
            (letter,) = runtime.reactor("r").dead_letters()
    assert "cannot be saved" in letter.error
    assert [row.value.first().tags for row in seen] == [{"a"}]


@pytest.mark.parametrize("on_timer", [False, True])
@pytest.mark.parametrize("kind", [asyncio.CancelledError, GeneratorExit, SystemExit])
def test_no_event_of_a_burst_vanishes_whatever_a_function_raises(kind, on_timer):
    def fussy(value):
        if value == 2:
            raise kind
        return value

    async def main():
        build = timed(lambda x: (x.tumbling("1s").sum() if on_timer else x).map(fussy), "s")
        window_accumulator("w", build)
        graph, seen = recorder("w")
        async with Runtime(graph) as runtime:
            found.extend([runtime.reactor("r"), seen])
            await send(runtime, "w", *(reading(n, n) for n in range(6)))

    found = []
    exits = pytest.raises(SystemExit) if kind is SystemExit else contextlib.nullcontext()
    with registry.isolated(), exits:
        asyncio.run(main())
    if kind is not SystemExit:
        assert [row.value for row in found[1]] == [0, 1, 3, 4, 5][: 5 - on_timer]
    # An exit never skips a timer, so it refuses each event that would fire that timer.
    assert len(found[0].dead_letters()) == (3 if kind is SystemExit and on_timer else 1)
