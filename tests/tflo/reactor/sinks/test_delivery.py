"""Where a sink starts, and what slow keys, refusals and restarts do to its deliveries."""

import asyncio
import contextlib

import pytest

from tests.tflo.reactor.live import crashing, live, recorder, send, until
from tests.tflo.reactor.runtime.test_keys import events
from tflo.reactor import Health, Runtime
from tflo.reactor.runtime import diagnosis, live_reactor
from tflo.reactor.server.refusals import refusal_for
from tflo.reactor.sinks import request_slots
from tflo.reactor.sinks.delivery import DeliveryError, Sink
from tflo.service.errors import ReactorError


class Pager(Sink):
    """Takes each event, but refuses those of `refused` keys, and waits while a key is `hung`."""

    concurrency = 2

    def __init__(self, hung=(), refused=()):
        self.hung, self.refused, self.taken = set(hung), set(refused), []

    @contextlib.asynccontextmanager
    async def connect(self):
        yield self._deliver

    async def _deliver(self, fire):
        await until(lambda: fire.key not in self.hung)
        if fire.key in self.refused:
            raise DeliveryError("It answered 400.", is_final=True)
        self.taken.append(fire.inputs["a"])
        return True


def subscribed(runtime, sink, name="pager"):
    runtime.reactor("r").subscribe(name, sink)
    return runtime.reactor("r")


@live
async def test_a_new_sink_gets_the_fires_of_this_start_and_none_from_before(tmp_path, monkeypatch):
    graph, _ = recorder("a", key="k", strategy="sequential")
    async with Runtime(graph, store=tmp_path / "s.db") as runtime:
        await send(runtime, "a", *events("x", 0))
    async with crashing(graph, store=tmp_path / "s.db", paused=True) as runtime:
        await runtime.send_many("a", events("x", 1))
    early, late, called = Pager(), Pager(), []
    async with Runtime(graph, store=tmp_path / "s.db") as runtime:
        await runtime.idle()
        subscribed(runtime, early)
        subscribed(runtime, lambda fire: called.append(fire.inputs["a"]), "function")
    assert (early.taken, called) == (events("x", 1), events("x", 0, 1))
    monkeypatch.setattr(live_reactor, "_START_SECONDS", 0)
    async with Runtime(graph, store=tmp_path / "s.db") as runtime:
        await send(runtime, "a", *events("x", 2))
        subscribed(runtime, late, "renamed")
        await send(runtime, "a", *events("x", 3))
    assert late.taken == events("x", 3)


@pytest.mark.parametrize("restart", [None, "crash", "stop"])
@live
async def test_a_backlog_holds_up_no_other_key_and_nothing_repeats(tmp_path, monkeypatch, restart):
    graph, _ = recorder("a", key="k", strategy="sequential", capacity=3)
    options = {"store": tmp_path / "s.db", "retention": 4, "shutdown_timeout": "1s"}
    pager, start = Pager(hung=["truck"]), crashing if restart == "crash" else Runtime
    async with start(graph, **(options if restart else {})) as runtime:
        handle = subscribed(runtime, pager)
        for n in range(20):
            await runtime.send_many("a", events("truck", n) + events("boiler", n))
        await until(lambda: len(pager.taken) == 20)
        await asyncio.sleep(0.01)
        await handle.durable()
        assert handle.status()["subscribers"]["pager"]["lag"] == 20
        monkeypatch.setattr(diagnosis, "_BEHIND_SECONDS", 0)
        assert "20 fires behind: fire 1 of the key 'truck'" in handle.status()["cause"]
        if not restart:
            pager.hung.clear()
    pager.hung.clear()
    if restart:
        async with Runtime(graph, **options) as runtime:
            handle = subscribed(runtime, pager)
            await runtime.idle()
            assert (handle.health, handle.dead_letters()) == (Health.Live, [])
    assert pager.taken == events("boiler", *range(20)) + events("truck", *range(20))


@live
async def test_keys_that_hang_do_not_take_every_slot(monkeypatch):
    monkeypatch.setattr(request_slots, "SLOW_SECONDS", 0.01)
    graph, _ = recorder("a", key="k", strategy="sequential")
    pager = Pager(hung="abcdefgh")
    async with Runtime(graph) as runtime:
        subscribed(runtime, pager)
        await runtime.send_many("a", [event for key in "abcdefghz" for event in events(key, 0)])
        await until(lambda: pager.taken)
        assert pager.taken == events("z", 0)
        pager.hung.clear()
    assert len(pager.taken) == 9


@pytest.mark.parametrize("start", [Runtime, crashing])
@live
async def test_refusals_outlast_a_restart_and_an_overtaken_one_is_not_replayed(tmp_path, start):
    graph, _ = recorder("a", key="k", strategy="sequential")
    pager = Pager(refused="xyz")
    async with start(graph, store=tmp_path / "s.db") as runtime:
        subscribed(runtime, pager)
        await send(runtime, "a", *events("x", 0), *events("y", 0, 1), *events("z", 0))
        pager.refused.clear()
        await send(runtime, "a", *events("x", 1), *events("z", 1))
    pager.taken.clear()
    async with Runtime(graph, store=tmp_path / "s.db") as runtime:
        handle = subscribed(runtime, pager)
        await runtime.idle()
        assert handle.health is Health.Degraded
        assert "has not taken 4 fires" in handle.status()["cause"]
        assert await handle.replay_all() == 2
        await runtime.idle()
        x, z = handle.dead_letters()
        with pytest.raises(ReactorError, match="key 'x' is out of date") as caught:
            handle.replay(x.id)
        assert refusal_for(caught.value).status == 409
        handle.replay(x.id, force=True)
        handle.discard(z.id)
        await runtime.idle()
        assert handle.health is Health.Live
    assert pager.taken == events("y", 0, 1) + events("x", 0)


@live
async def test_a_replay_is_not_delivered_behind_a_later_fire_that_was_under_way():
    graph, _ = recorder("a", key="k", strategy="sequential")
    pager = Pager(refused="x")
    async with Runtime(graph) as runtime:
        handle = subscribed(runtime, pager)
        await send(runtime, "a", *events("x", 0))
        pager.refused, pager.hung = set(), {"x"}
        await runtime.send_many("a", events("x", 1))
        await until(lambda: handle.running.subscriptions["pager"].oldest)
        assert await handle.replay_all() == 1
        pager.hung.clear()
        await runtime.idle()
        assert "out of date" in handle.dead_letters()[0].error
    assert pager.taken == events("x", 1)


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("start", [Runtime, crashing])
@live
async def test_a_failed_fire_is_not_delivered_behind_a_later_one(tmp_path, start, force):
    broken = [*events("x", 0), *events("y", 0, 1)]
    graph, seen = recorder("a", key="k", strategy="sequential", act=lambda e: 1 / (e not in broken))
    pager, store = Pager(), tmp_path / "s.db"
    async with start(graph, store=store) as runtime:
        subscribed(runtime, pager)
        await send(runtime, "a", *broken, *events("x", 1))
    replayed, broken[:] = list(broken), []
    async with start(graph, store=store) as runtime:
        await runtime.idle()
        assert await runtime.reactor("r").replay_all(force=force) == 3
        await runtime.idle()
    assert seen[-3:] == replayed
    async with Runtime(graph, store=store) as runtime:
        handle = subscribed(runtime, pager)
        await runtime.idle()
        if not force:
            assert pager.taken == events("x", 1) + events("y", 0, 1)
            (letter,) = handle.dead_letters()
            assert "out of date" in letter.error
            assert await handle.replay_all() == 0
            await handle.replay_all(force=True)
            await runtime.idle()
        assert (handle.health, handle.dead_letters()) == (Health.Live, [])
    assert [event for event in pager.taken if event["k"] == "x"] == events("x", 1, 0)
