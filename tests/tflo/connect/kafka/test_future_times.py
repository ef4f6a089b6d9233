"""`max_future`, `repair` and `counters`."""

import time

import pytest

from tests.tflo.connect.kafka.jobs import Outputs, router_on, running, single
from tests.tflo.connect.kafka.test_generations import Crash
from tests.tflo.reactor.live import live, until
from tflo.connect.kafka import shard
from tflo.service import wall_clock

YEAR = 365 * 86_400


def record(key, ts):
    return {"k": key, "ts": ts, "x": 1.0}


@pytest.mark.parametrize(("ahead", "shift"), [(400, 3600), (290, -60)])
@live
async def test_a_repeat_decides_the_same_at_another_time(
    kafka, store_url, monkeypatch, ahead, shift
):
    topic, now, first, again = kafka.topic(), int(time.time()), Outputs(), Outputs()
    records = [record("a", now), record("b", now + ahead)]
    kafka.send(topic, records)
    router = router_on(kafka, topic, store_url, checkpoint_every="1h")

    async def crash(batch):
        await first(batch)
        if batch._offsets[-1] == 1:
            raise Crash

    monkeypatch.setattr(wall_clock, "now", lambda: now * 10**9)
    with pytest.raises(Crash):
        await router.run(crash)
    monkeypatch.setattr(wall_clock, "now", lambda: (now + shift) * 10**9)
    async with running(router, again):
        await again.equal(single(records[:1]))
        await until(lambda: len(again.letters) == (ahead > 300))
        await until(lambda: router.counters()[0]["held"] == (ahead < 300))
    assert (again.by_id, again.letters) == (first.by_id, first.letters)
    assert all("max_future" in letter.error for letter in await router.dead_letters())


@pytest.mark.parametrize("then", ["quiet", "a later record", "an early record"])
@live
async def test_a_fast_clock_makes_no_other_key_late(kafka, tmp_path, monkeypatch, then):
    topic, now, outputs = kafka.topic(), int(time.time()), Outputs()
    fast, steady = record("fast", now + 100), [record("a", now - 1), record("a", now)]
    router = router_on(kafka, topic, tmp_path / "state.db", checkpoint_every="1h")
    monkeypatch.setattr(wall_clock, "now", lambda: now * 10**9)
    monkeypatch.setattr(shard, "_QUIET_SECONDS", 0 if then == "quiet" else 3600)
    kafka.send(topic, [steady[0], fast, steady[1]])
    async with running(router, outputs):
        await outputs.equal(single(steady))

    async def crash(batch):
        await outputs(batch)
        raise Crash

    last = {"a later record": [record("a", now + 101)], "an early record": [record("b", now + 200)]}
    kafka.send(topic, last.get(then, []))
    monkeypatch.setattr(wall_clock, "now", lambda: (now + 110) * 10**9)
    with pytest.raises(Crash):
        await router.run(crash)
    fed = [*steady, fast, *last.get(then, [])[: then == "a later record"]]
    await outputs.equal(single(fed))

    # The repeat releases it at the same place, though by its own clock nothing is due.
    monkeypatch.setattr(wall_clock, "now", lambda: now * 10**9)
    async with running(router, again := Outputs()):
        await again.equal(single(fed)[len(steady) :])
    assert again.by_id.items() <= outputs.by_id.items()
    assert (again.letters, outputs.letters, again.by_id[f"{topic}:0:1:1"].key) == ([], [], "fast")


@live
async def test_a_watermark_that_has_run_ahead_is_reported_and_repaired(kafka, tmp_path):
    topic, now, outputs, store = kafka.topic(), int(time.time()), Outputs(), tmp_path / "state.db"
    kafka.send(topic, [record("a", now - 9), record("b", now + YEAR), record("a", now - 8)])
    async with running(router_on(kafka, topic, store, max_future=None), outputs) as router:
        await until(lambda: outputs.letters)
        counters = router.counters()[0]
        assert (counters["late"], counters["given_up"], counters["keys"]) == (1, 0, 2)
        assert counters["watermark_lag"] < -YEAR / 2
    assert router.counters() == {}
    async with running(router_on(kafka, topic, store), outputs) as router:
        await until(lambda: "repair()" in (router.problem or ""))
        with pytest.raises(RuntimeError, match="Stop it"):
            await router.repair()
    assert (await router.repair())[0].repaired
    assert not (await router.repair())[0].repaired
    kafka.send(topic, [record("a", now), record("b", now)])
    outputs = Outputs()
    async with running(router, outputs):
        await until(lambda: f"{topic}:0:4:0:g2" in outputs.by_id)
        assert (router.health, outputs.letters) == ("Live", [])
