"""An output that is added to a running window gets its history from `warm=`."""

import time
from datetime import UTC, datetime

import pytest

from tests.tflo.reactor.live import crashing, live, reading, recorder, send, until
from tests.tflo.reactor.runtime.test_migration import declare
from tflo import Absent
from tflo.errors import FingerprintMismatch
from tflo.reactor import ReactorError, Runtime, window_accumulator

HISTORY = [reading(ts, ts, key) for ts in range(0, 300, 20) for key in "ab"]
NEXT = reading(300, 300)
RIGHT = {"sum": sum(range(220, 301, 20)), "long": sum(range(120, 301, 20))}


def warm(graph, until):
    graph.warm([record for record in HISTORY if record["ts"] <= until])


@pytest.mark.parametrize("fleet", [False, True])
@pytest.mark.parametrize("change", ["upgrade", "restart", "crash"])
@live
async def test_a_new_output_is_right_at_once(change, fleet, tmp_path):
    (graph, seen), store = recorder("w"), None if change == "upgrade" else tmp_path / "db"
    declare("sum", fleet=fleet)
    async with Runtime(graph, store=store) as runtime:
        await send(runtime, "w", *HISTORY[: 24 if change == "crash" else None])
        if change == "upgrade":
            declare("sum", "long", fleet=fleet, warm=warm)
            await runtime.load([graph], replacing=["r"])
            await send(runtime, "w", NEXT)
    if change == "crash":
        async with crashing(graph, store=store) as runtime:
            await send(runtime, "w", *HISTORY[24:])
    if store:
        declare("sum", "long", fleet=fleet, warm=warm)
        async with Runtime(graph, store=store) as runtime:
            await runtime.idle()
        declare("sum", "long", fleet=fleet, warm=lambda graph, until: 1 / 0)
        async with Runtime(graph, store=store) as runtime:
            await send(runtime, "w", NEXT)
    assert seen[-1].value == RIGHT


@pytest.mark.parametrize(
    ("function", "error", "cause"),
    [
        (lambda graph, until: graph.warm(HISTORY[:-4]), FingerprintMismatch, "record, at 280"),
        (lambda graph, until: graph.warm(HISTORY[-4:]), FingerprintMismatch, "does not fill"),
        (lambda graph, until: HISTORY, FingerprintMismatch, "did not call graph.warm"),
        (lambda graph, until: graph.warm([*HISTORY, NEXT]), ReactorError, "goes on to 300"),
    ],
)
@live
async def test_a_history_that_falls_short_is_refused_unless_accepted(function, error, cause):
    graph, seen = recorder("w")
    declare("sum")
    async with Runtime(graph) as runtime:
        await send(runtime, "w", *HISTORY)
        old = runtime.reactor("r").running.windows["w"].peek(NEXT)
        declare("sum", "long", warm=function)
        with pytest.raises(error, match=cause):
            await runtime.load([graph], replacing=["r"])
        await until(lambda: runtime.reactor("r").running.has_started)
        assert runtime.reactor("r").peek("w", NEXT) == old
        if error is FingerprintMismatch:
            await runtime.load([graph], replacing=["r"], reset_changed=True)
            await send(runtime, "w", NEXT)
            assert seen[-1].value == RIGHT | {"long": Absent.WarmingUp}


@live
async def test_until_is_a_datetime_though_the_events_have_text():
    def build(t, windows):
        t.timestamp("ts")
        return {window: t.prop("x").sum(window) for window in windows}

    (graph, _), untils = recorder("w"), []
    now = datetime.fromtimestamp(time.time(), UTC)
    window_accumulator("w", lambda t: build(t, ["100s"]), key="key")
    async with Runtime(graph, reset_changed=True) as runtime:
        await send(runtime, "w", reading(now.isoformat()))
        window_accumulator(
            "w",
            lambda t: build(t, ["100s", "200s"]),
            key="key",
            warm=lambda graph, until: untils.append(until),
        )
        await runtime.load([graph], replacing=["r"])
    assert untils == [now]
