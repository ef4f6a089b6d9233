"""Window accumulators among real clocks: wrong years, fleets, outages and backfills."""

import asyncio
import time

import pytest

import tflo
from tests.tflo.reactor.live import crashing, live, reading, recorder, send, sums, until
from tflo.reactor import Health, Runtime, window_accumulator
from tflo.reactor.api.accumulators import Rejected, SideEvent
from tflo.reactor.api.window_accumulator import Backfill, SavedWindow

T, DAY, YEAR = 1_700_000_000, 86400, 365 * 86400


def alarms(t, silence="2m"):
    t.timestamp("ts", unit="s")
    x = t.prop("x")
    return {"heat": x.mean("30s").hysteresis(on=80, off=70), "silent": x.silence(silence)}


def pages(rows):
    return [(row.key, "silent" if row.value["silent"] else row.value["heat"].name) for row in rows]


class Bench:
    """Drives a window accumulator with a wall clock that the test sets."""

    async def open(self, build=alarms, **options):
        self.kind = window_accumulator("w", build, key="key", **options)
        self.window, self.rows, self.seconds = self.kind(), [], 0
        await self.window.prepare(None)
        return self

    def feed(self, *events):
        self.window.now = (T + self.seconds) * 10**9
        self.rows += self.window.take_batch(list(events))

    def wait(self, seconds, each_ten=lambda now: ()):
        for _ in range(seconds):
            self.seconds += 1
            self.feed(*(each_ten(T + self.seconds) if self.seconds % 10 == 0 else ()))
            self.rows += self.window.on_heartbeat()

    async def restart(self, after):
        saved, self.window = self.window.checkpoint(), self.kind()
        await self.window.prepare(SavedWindow(saved, None, accept_fresh=False))
        self.seconds += after

    def take(self):
        rows, self.rows = self.rows, []
        return pages(rows)


@live
async def test_a_fleet_has_wrong_clocks_a_backlog_one_silent_device_and_then_only_silent_ones():
    def report(now):
        return [reading(now + 480, 20, "fast"), reading(now - 480, 20, "slow")]

    fleet = await Bench().open(fleet=True)
    fleet.feed(reading(T - DAY, 20, "away"), reading(T, 20, "dead"))
    fleet.wait(120, report)
    assert fleet.take() == []
    fleet.wait(3, report)
    assert [row.ts for row in fleet.rows] == [T - DAY + 120, T + 120]
    assert fleet.take() == [("away", "silent"), ("dead", "silent")]
    # The backlog has gaps of ten minutes, and one hot hour.
    times = range(T - DAY + 10, T, 600)
    fleet.feed(*(reading(ts, 95 if 0 < T - ts - 7200 < 3600 else 20, "away") for ts in times))
    assert fleet.take() == [("away", "Rising"), ("away", "Falling")]
    fleet.wait(7, lambda now: [reading(now + 480, 20, "fast"), reading(now - 480, 999, "slow")])
    assert fleet.take() == [("slow", "Rising")]
    fleet.wait(1000)
    assert fleet.take() == [("away", "silent"), ("fast", "silent"), ("slow", "silent")]
    assert fleet.window.counters()["late"] == 0


@live
async def test_an_outage_pages_for_no_device_and_restarts_hide_no_dead_one():
    fleet = await Bench().open(fleet=True)
    fleet.feed(reading(T, 20, "alive"), reading(T, 20, "dead"))
    fleet.wait(100)
    await fleet.restart(after=3600)
    fleet.wait(100)
    assert fleet.take() == []
    fleet.feed(reading(T + 3800, 20, "alive"))
    await fleet.restart(after=60)
    fleet.wait(30)
    assert fleet.take() == [("dead", "silent")]


@live
async def test_a_fleet_reads_tables_and_peeks_in_a_devices_own_time():
    def build(t):
        t.timestamp("ts", unit="s")
        mean = t.prop("x").mean("30s")
        return {
            "hot": mean > t.table("limits").prop("x").fill(80),
            "silent": t.prop("x").silence("2m"),
        }

    fleet = await Bench().open(build, fleet=True)
    fleet.feed(SideEvent("limits", {"key": "slow", "x": 10}))
    fleet.feed(reading(T + 480, 20, "fast"), reading(T - 480, 20, "slow"))
    assert [(row.key, row.value["hot"]) for row in fleet.rows] == [("fast", False), ("slow", True)]
    assert fleet.window.peek({"key": "slow"}) == ("slow", T - 480, {"hot": True, "silent": None})
    fleet.rows.clear()
    await fleet.restart(after=0)
    fleet.wait(125)
    assert fleet.take() == [("fast", "silent"), ("slow", "silent")]


@live
async def test_a_fleets_ttl_goes_by_arrival():
    fleet = await Bench().open(fleet=True, ttl="5m")
    for _ in range(2):
        fleet.wait(900, lambda now: [reading(now, 20, f"d{now}"), reading(now - DAY, 99, "slow")])
        assert fleet.window.counters()["keys"] == 1 + 31
        await fleet.restart(after=0)
    assert [what for key, what in fleet.take() if key == "slow"] == ["Rising"]
    fleet.wait(310)
    assert fleet.window.counters()["keys"] == 0
    with pytest.raises(ValueError, match="ttl"):
        await Bench().open(fleet=True, ttl="10s")


@live
async def test_a_fleets_expired_keys_leave_the_store(tmp_path):
    window_accumulator("w", lambda t: alarms(t, "200ms"), key="key", fleet=True, ttl="30s")
    graph, _ = recorder("w")
    for key, keys in [("a", 0), ("b", 1), ("c", 1)]:
        async with Runtime(graph, store=tmp_path / "store.db") as runtime:
            running = runtime.reactor("r").running
            await until(lambda: running.has_started and running.deferred is None)  # noqa: B023
            window = running.windows["w"]
            assert window.counters()["keys"] == keys
            for _ in range(2000):
                window.now = (window.now or time.time_ns()) + 20_000_000
                window.on_heartbeat()
            await send(runtime, "w", reading(T, 20, key))


@live
async def test_a_fleets_state_goes_on_without_the_option():
    fleet = await Bench().open(fleet=True)
    fleet.feed(reading(T))
    fleet.kind = window_accumulator("w", alarms, key="key")
    await fleet.restart(after=200)
    fleet.feed(tflo.Tick(T + 200))
    assert fleet.take() == [("a", "silent")]


@live
async def test_heartbeats_fire_a_silence_and_a_replay_gives_the_same_fires(tmp_path):
    window_accumulator("w", lambda t: alarms(t, "200ms"), key="key", fleet=True)
    graph, seen = recorder("w")
    async with crashing(graph, store=tmp_path / "store.db") as runtime:
        runtime.reactor("r").pause()
        await send(runtime, "w", reading(T, 20, "a"), reading(T - DAY, 20, "b"))
        await until(lambda: runtime.accumulators()[0]["boundaries"] == 2)
        await send(runtime, "w", reading(T, 99, "c"))
    async with Runtime(graph, store=tmp_path / "store.db") as runtime:
        runtime.reactor("r").resume()
        await until(lambda: len(seen) >= 4)
    assert pages(seen) == [("a", "silent"), ("b", "silent"), ("c", "Rising"), ("c", "silent")]


@live
async def test_a_time_from_the_future_is_a_dead_letter_in_a_replay_too(tmp_path):
    window_accumulator("w", sums, key="key", max_future="0s")
    graph, _ = recorder("w")
    async with crashing(graph, store=tmp_path / "store.db") as runtime:
        soon = time.time() + 0.3
        await send(runtime, "w", reading(T), reading(soon))
    await asyncio.sleep(soon - time.time())
    async with Runtime(graph, store=tmp_path / "store.db") as runtime:
        handle = runtime.reactor("r")
        await runtime.idle()
        assert ["max_future" in letter.error for letter in handle.dead_letters()] == [True]
        assert handle.peek("w", {"key": "a"}) == ("a", T, 1.0)
        assert await handle.forget("w", {"key": "a"}) == 1
        assert handle.peek("w", {"key": "a"}).value == 0


@live
async def test_a_repair_turns_the_alarms_on_again_and_survives_a_crash(tmp_path):
    now, store = int(time.time()), tmp_path / "store.db"
    window_accumulator("w", alarms, key="key", max_future=None)
    graph, seen = recorder("w")
    async with Runtime(graph, store=store) as runtime:
        await send(runtime, "w", reading(now - 9, 70), reading(now + YEAR, 20, "bad"))
    window_accumulator("w", alarms, key="key")
    async with crashing(graph, store=store) as runtime:
        await send(runtime, "w", reading(now - 8, 70))
        counters = runtime.accumulators()[0]
        assert (counters["late"], counters["keys"]) == (1, 2)
        assert counters["watermark_lag"] == pytest.approx(-YEAR, abs=600)
        report = await runtime.reactor("r").repair("w")
        assert (report["dropped"], report["keys_kept"]) == (["bad"], 1)
    seen.clear()
    async with Runtime(graph, store=store) as runtime:
        await send(runtime, "w", reading(now + YEAR), reading(now, 85), reading(now + 1, 99))
    assert [(row.ts, row.value["heat"].name) for row in seen] == [(now + 1, "Rising")]


def backfill(path, end, **options):
    """A history in which one device died long ago, and one has been hot all along."""
    graph = tflo.compile(alarms, key="key", **options)
    graph.push(reading(end - DAY, 20, "retired"))
    for key, x in [("hot", 99), ("fine", 20), ("dead", 20)]:
        graph.push(reading(end, x, key))
    graph.save(path, cursor="the backfill's own")
    return path


@pytest.mark.parametrize("gap", [10, 90, DAY])
@live
async def test_a_start_from_a_backfill_gives_no_fire_for_the_past(gap, tmp_path):
    path, store = backfill(tmp_path / "start.tflo", T - gap), tmp_path / "store.db"
    window_accumulator("w", alarms, key="key", start=str(path))
    graph, seen = recorder("w")
    async with Runtime(graph, store=store) as runtime:
        await until(lambda: runtime.reactor("r").health is Health.Live)
    path.unlink()
    async with Runtime(graph, store=store) as runtime:
        for ts in (T, T + 100):
            await send(runtime, "w", reading(ts, 99, "hot"), reading(ts, 20, "fine"))
        assert seen == []
        await send(runtime, "w", tflo.Tick(T + 130))
    assert [(row.key, row.ts) for row in seen] == [("dead", T + (110 if gap == 10 else 120))]


@live
async def test_a_window_that_closed_before_the_service_began_is_not_fired(tmp_path):
    def bars(t):
        t.timestamp("ts", unit="s")
        return t.prop("x").tumbling("10s").sum()

    history = tflo.compile(bars, key="key")
    history.push(reading(T - DAY, 5))
    window_accumulator("w", bars, key="key", start=history.snapshot())
    graph, seen = recorder("w")
    async with Runtime(graph) as runtime:
        await send(runtime, "w", reading(T, 7), reading(T + DAY))
    assert seen == [("a", T + 10, 7)]


@live
async def test_a_fleet_from_a_backfill_waits_for_the_devices_that_were_alive(tmp_path):
    path = backfill(tmp_path / "start.tflo", T, clock="key")
    fleet = await Bench().open(fleet=True, start=path)
    await fleet.window.prepare(Backfill(accept_fresh=False))
    fleet.seconds = DAY
    fleet.wait(300, lambda now: [reading(now, 99, "hot"), reading(now, 20, "fine")])
    assert fleet.take() == [("dead", "silent")]


@live
async def test_a_start_that_cannot_be_used_is_refused(tmp_path):
    other = backfill(tmp_path / "other.tflo", T)
    for start, reason in [(tmp_path / "none", "none"), (other, "reset_changed"), (b"x", "")]:
        window_accumulator("w", sums, key="key", start=start)
        with pytest.raises(tflo.SnapshotError, match=f"'w'.* start=.*{reason}"):
            async with Runtime(recorder("w")[0]):
                pass


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"fleet": True}, "needs the key"),
        ({"fleet": True, "key": "key", "policy": tflo.OutOfOrderPolicy.Buffer("5s")}, "Clamp"),
        ({"max_future": "soon"}, "max_future"),
        ({"start": 5}, "start must be"),
    ],
)
def test_bad_options_are_refused(options, reason):
    with pytest.raises((ValueError, TypeError), match=reason):
        window_accumulator("w", alarms, **options)


def rows_and_refusals(bench):
    refused = [row for row in bench.rows if type(row) is Rejected]
    bench.rows = [row for row in bench.rows if type(row) is not Rejected]
    return bench.take(), len(refused)


@pytest.mark.parametrize("policy", [{}, {"policy": tflo.OutOfOrderPolicy.Clamp("1s")}])
@pytest.mark.parametrize(("first", "offset"), [(3000, 0), (0, -DAY)])
@live
async def test_a_device_whose_clock_goes_back_starts_afresh(first, offset, policy):
    fleet = await Bench().open(fleet=True, **policy)
    fleet.feed(reading(T + first, 20))
    fleet.wait(20, lambda now: [reading(now + offset, 200)])
    await fleet.restart(after=0)
    fleet.wait(10, lambda now: [reading(now + offset, 200)])
    assert rows_and_refusals(fleet) == ([("a", "Rising")], 2)
    lag = fleet.window.counters()["watermark_lag"]
    assert lag == pytest.approx(time.time() - (T + 30 + offset), abs=100)
    await fleet.restart(after=0)
    fleet.wait(125)
    assert fleet.take() == [("a", "silent")]


@live
async def test_readings_that_are_sent_again_leave_a_devices_state_alone():
    fleet = await Bench().open(fleet=True)
    history = [reading(ts, 99) for ts in range(T - 600, T, 10)]
    fleet.feed(*history, reading(T, 99))
    fleet.wait(60, lambda now: history)
    fleet.feed(reading(T + 60, 99))
    assert rows_and_refusals(fleet) == ([("a", "Rising")], 6 * len(history))


@pytest.mark.parametrize("refused", [reading(T - 5), reading(T + YEAR), reading(None)])
@live
async def test_a_device_whose_readings_are_refused_is_not_silent(refused):
    fleet = await Bench().open(fleet=True)
    fleet.feed(reading(T, 20), reading(T, 20, "dead"))
    fleet.wait(300, lambda now: [refused])
    assert rows_and_refusals(fleet) == ([("dead", "silent")], 30)
    await fleet.restart(after=0)
    fleet.wait(125)
    assert fleet.take() == [("a", "silent")]


@live
async def test_a_forgotten_device_no_longer_counts_in_the_lag():
    fleet = await Bench().open(fleet=True)
    fleet.feed(reading(T, 20), reading(T + 3000, 20, "glitch"))
    fleet.window.command("forget", {"key": "glitch"})
    await fleet.restart(after=0)
    assert fleet.window.counters()["watermark_lag"] == pytest.approx(time.time() - T, abs=100)


@live
async def test_a_fast_clock_waits_for_its_time_and_harms_no_other_key():
    bench = await Bench().open()
    bench.feed(reading(T, 20), reading(T + 235, 99, "fast"), reading(T + 99, 99, "forgotten"))
    bench.window.command("forget", {"key": "forgotten"})
    bench.wait(100, lambda now: [reading(now - 3, 20)])
    await bench.restart(after=0)
    assert (bench.take(), bench.window.counters()["held"]) == ([], 1)
    bench.wait(140, lambda now: [reading(now - 3, 20)])
    assert bench.take() == [("fast", "Rising")]
    # An event that is not held takes an earlier held one with it.
    bench.feed(reading(T + 242, 99, "near"))
    bench.seconds += 2
    bench.feed(reading(T + 243, 99, "next"))
    assert bench.take() == [("near", "Rising"), ("next", "Rising")]


@pytest.mark.parametrize("is_stored", [False, True])
@live
async def test_held_events_are_taken_by_idle_and_are_not_lost_at_a_shutdown(is_stored, tmp_path):
    window_accumulator("w", alarms, key="key")
    (graph, seen), now = recorder("w"), int(time.time())
    store = tmp_path / "s.db" if is_stored else None
    async with Runtime(graph, store=store) as runtime:
        await send(runtime, "w", reading(now + 60, 99, "a"))
        assert pages(seen) == [("a", "Rising")]
        await runtime.send("w", reading(now + 90, 99, "b"))
        assert runtime.accumulators()[0]["held"] == 1
    if is_stored:
        assert len(seen) == 1
        async with Runtime(graph, store=store) as runtime:
            await runtime.idle()
    assert pages(seen) == [("a", "Rising"), ("b", "Rising")]


@pytest.mark.parametrize("options", [{}, {"fleet": True}])
@live
async def test_a_backfill_with_a_wrong_year_is_refused(options):
    history = tflo.compile(alarms, key="key", **({"clock": "key"} if options else {}))
    history.push(reading(T, 20))
    history.push(reading(int(time.time()) + YEAR, 20, "pump"))
    window_accumulator("w", alarms, key="key", start=history.snapshot(), **options)
    with pytest.raises(tflo.SnapshotError, match=r"max_future.*\['pump'\]"):
        async with Runtime(recorder("w")[0]):
            pass


@live
async def test_the_advice_on_a_late_reading_is_one_that_a_fleet_can_follow():
    readings = reading(T - 10, 20), reading(T - 13, 200)
    strict = await Bench().open(fleet=True)
    strict.feed(*readings)
    (refused,) = strict.rows
    assert str(refused.error).endswith('use OutOfOrderPolicy.Clamp("5s").')
    lenient = await Bench().open(fleet=True, policy=tflo.OutOfOrderPolicy.Clamp("5s"))
    lenient.feed(*readings)
    assert lenient.take() == [(refused.key, "Rising")]
