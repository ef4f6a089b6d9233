"""In a reactor, a failing timer or buffered record is one dead letter, and all else goes on."""

import pytest

import tflo
from tests.graphs import timed
from tests.tflo.reactor.live import crashing, live, reading, recorder, send
from tflo.reactor import Runtime, window_accumulator
from tflo.runner.runner import Runner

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
