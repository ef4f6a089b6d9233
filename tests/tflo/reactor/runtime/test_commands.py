"""The journalled clock, heartbeats, commands and batches, live and in a replay."""

import asyncio
import time

import pytest

from tests.tflo.reactor.live import crashing, live, reading, recorder, send, sums, until
from tflo.reactor import Accumulator, Runtime, SerializationError, SideEvent, window_accumulator
from tflo.reactor.encoding import decode, encode
from tflo.service import wall_clock

SECOND = 10**9


def diary(**members):
    """Registers an accumulator that notes all that it is given, with the time."""

    class Diary(Accumulator):
        name = "diary"

        async def init(self, context):
            self.notes = context.checkpoint or []

        def process(self, event):
            self.notes.append([event, self.now])
            return event

        def on_heartbeat(self):
            return [self.process("beat")]

        def command(self, name, *arguments):
            if name != "add":
                return super().command(name, *arguments)
            return sum(arguments), [self.process(sum(arguments))]

        def checkpoint(self):
            return list(self.notes)

    for name, member in members.items():
        setattr(Diary, name, member)
    return Diary


@live
async def test_a_replay_sees_the_times_heartbeats_and_commands_of_the_first_run(
    tmp_path, monkeypatch
):
    declared, (graph, seen) = diary(heartbeat=0.01), recorder("diary", strategy="sequential")
    monkeypatch.setattr(wall_clock, "now", lambda: SECOND)
    async with crashing(graph, store=tmp_path / "s.db") as runtime:
        handle = runtime.reactor("r")
        await runtime.send("diary", "a")
        await until(lambda: "beat" in seen)
        monkeypatch.setattr(wall_clock, "now", lambda: 5 * SECOND)
        with pytest.raises(ValueError, match="no command 'nothing'"):
            await handle.command("diary", "nothing")
        assert await handle.command("diary", "add", 1, 2) == 3
        notes = list(handle.accumulator("diary").notes)
        await handle.running.durable()
    assert all(note in notes for note in (["a", SECOND], ["beat", SECOND], [3, 5 * SECOND]))
    monkeypatch.setattr(wall_clock, "now", lambda: 9 * SECOND)
    declared.heartbeat = None
    async with Runtime(graph, store=tmp_path / "s.db") as runtime:
        await runtime.idle()
        assert runtime.reactor("r").accumulator("diary").notes[: len(notes)] == notes


@live
async def test_an_accumulator_is_up_to_date_even_during_a_checkpoint(tmp_path):
    copies = []
    diary(checkpoint=lambda self: copies.append(time.sleep(0.2 * len(copies))))
    async with Runtime(recorder("diary")[0], store=tmp_path / "s.db") as runtime:
        reactor = runtime.reactor("r").running
        await until(lambda: reactor.has_started)
        saving = asyncio.create_task(reactor._checkpointer.save(reactor.journal))
        await runtime.send("diary", "a")
        assert [note[0] for note in runtime.reactor("r").accumulator("diary").notes] == ["a"]
        await saving


@live
async def test_a_batch_is_taken_whole_or_not_at_all_and_ids_are_remembered(tmp_path):
    window_accumulator("w", sums, key="key")
    graph, seen = recorder("w", strategy="sequential")
    async with crashing(graph, store=tmp_path / "s.db", paused=True) as runtime:
        await runtime.send_many("w", [reading(1), reading(2)], ids=["a", "b"])
        with pytest.raises(SerializationError):
            await runtime.send_many("w", [reading(3), object()])
        with pytest.raises(ValueError, match="1 events, but 2 ids"):
            await runtime.send_many("w", [reading(3)], ids=[1, 2])
    async with Runtime(graph, store=tmp_path / "s.db") as runtime:
        runtime.reactor("r").resume()
        await runtime.send_many("w", map(reading, (2, 3, 4)), ids=["b", None, "c"])
        await runtime.idle()
    assert [(row.ts, row.value) for row in seen] == [(1, 1), (2, 2), (3, 3), (4, 4)]


@live
async def test_only_a_window_has_sides_and_lookups():
    assert type(decode(encode(SideEvent("limits", {"x": 1})))) is SideEvent
    async with Runtime(recorder("a")[0]) as runtime:
        await send(runtime, "a", 1)
        handle = runtime.reactor("r")
        for call in (
            runtime.send("a", {}, side="limits"),
            runtime.send_many("a", [{}], side="limits"),
            handle.forget("a", {"key": 1}),
            handle.repair("a"),
        ):
            with pytest.raises(ValueError, match="no window accumulator"):
                await call
        with pytest.raises(ValueError, match="no window accumulator"):
            handle.peek("a", {})


@pytest.mark.parametrize("has_store", [False, True])
@live
async def test_lookups_go_on_through_an_upgrade_and_see_each_acknowledged_event(
    has_store, tmp_path
):
    window_accumulator("w", sums, key="key")
    graph, _ = recorder("w")
    async with Runtime(graph, store=tmp_path / "s.db" if has_store else None) as runtime:
        handle, acknowledged = runtime.reactor("r"), []

        async def keep_sending():
            while not upgrade.done():
                acknowledged.append(await runtime.send("w", reading(1)))
                await asyncio.sleep(0)

        await runtime.send("w", reading(1))
        upgrade = asyncio.create_task(runtime.load([graph], replacing=["r"]))
        sending = asyncio.create_task(keep_sending())
        while not sending.done():
            assert handle.peek("w", {"key": "a"}).value - len(acknowledged) in (1, 2)
            await asyncio.sleep(0)
        await upgrade
        assert handle.running.predecessor is None
