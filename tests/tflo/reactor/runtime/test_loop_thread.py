"""Calls from other threads than the runtime's own."""

import asyncio
import threading

import pytest

from tests.tflo.reactor.live import live, reading, recorder, send, sums
from tflo.reactor import ReactorError, Runtime, window_accumulator
from tflo.reactor.runtime.bursts import Burst

CALLS = {
    "peek": lambda runtime: runtime.reactor("r").peek("w", {"key": "a"}),
    "status": lambda runtime: runtime.reactor("r").status(),
    "health": lambda runtime: runtime.reactor("r").health,
    "dead_letters": lambda runtime: runtime.reactor("r").dead_letters(),
    "accumulator": lambda runtime: runtime.reactor("r").accumulator("w"),
    "resume": lambda runtime: runtime.reactor("r").resume(),
    "accumulators": lambda runtime: runtime.accumulators(),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@live
async def test_another_thread_never_applies_events(call, tmp_path, monkeypatch):
    threads, end = set(), Burst.end
    monkeypatch.setattr(Burst, "end", lambda b: (threads.add(threading.get_ident()), end(b)))
    window_accumulator("w", sums, key="key")
    graph, seen = recorder("w")
    async with Runtime(graph, store=tmp_path / "db") as runtime:
        for _ in range(5):
            sending = asyncio.gather(*(runtime.send("w", reading(1)) for _ in range(20)))
            await asyncio.sleep(0)
            (caller := threading.Thread(target=call, args=[runtime])).start()
            caller.join(0.02)  # The events are still in hand, since the loop has had no turn.
            await asyncio.gather(sending, asyncio.to_thread(caller.join))
    assert threads == {threading.get_ident()}
    assert [row.value for row in seen] == list(range(1, 101))


@live
async def test_another_thread_gets_the_answer_or_the_error_even_after_the_end():
    window_accumulator("w", sums, key="key")
    async with Runtime(recorder("w")[0]) as runtime:
        await send(runtime, "w", reading(1, 5.0))
        handle = runtime.reactor("r")
        assert (await asyncio.to_thread(handle.peek, "w", {"key": "a"})).value == 5
        with pytest.raises(ReactorError, match="no source 'x'"):
            await asyncio.to_thread(handle.peek, "x", {})
    assert (await asyncio.to_thread(handle.status))["health"] == "Stopped"


@pytest.mark.parametrize(
    "call",
    [
        lambda runtime: runtime.send("w", reading(2)),
        lambda runtime: runtime.send_many("w", [reading(2)]),
        lambda runtime: runtime.reactor("r").forget("w", {"key": "a"}),
        lambda runtime: runtime.idle(),
    ],
)
@live
async def test_another_loop_is_refused_and_the_advice_works(call):
    window_accumulator("w", sums, key="key")
    async with Runtime(recorder("w")[0]) as runtime:
        await send(runtime, "w", reading(1))
        with pytest.raises(ReactorError, match="run_coroutine_threadsafe"):
            await asyncio.to_thread(asyncio.run, call(runtime))
        assert runtime.reactor("r").peek("w", {"key": "a"}).value == 1
        loop = asyncio.get_running_loop()
        await asyncio.to_thread(
            lambda: asyncio.run_coroutine_threadsafe(call(runtime), loop).result()
        )
