"""Checkpoints in parts: what they write, what they wait for, and what they leave behind."""

import asyncio
import contextlib
import threading

import pytest

from tests.tflo.reactor.live import crashing, live, reading, recorder, send, sums, until
from tests.tflo.reactor.persistence.test_store import longest_row, sql
from tflo.reactor import Runtime, state_accumulator, window_accumulator
from tflo.reactor.persistence.reactor_store import ReactorStore
from tflo.reactor.runtime import checkpointer
from tflo.reactor.server import lookups
from tflo.runner.checkpoints import Checkpoints
from tflo.store.blobs import Blobs

KEYS = 30


@pytest.fixture(autouse=True)
def commits(monkeypatch):
    """Each key is a part, and checkpoints are made only on demand. Lists each commit's changes."""
    made, commit = [], ReactorStore.commit

    def recorded(store, reactor, **changes):
        made.append(changes)
        commit(store, reactor, **changes)

    monkeypatch.setattr(ReactorStore, "commit", recorded)
    monkeypatch.setattr(Checkpoints, "part_bytes", 1)
    monkeypatch.setattr(checkpointer, "_CHECKPOINT_SECONDS", 3600)
    return made


async def checkpoint(runtime):
    reactor = runtime.reactor("r").running
    await reactor._checkpointer.save(reactor.journal)
    await reactor._checkpointer._delete_obsolete_parts(reactor.journal)


async def read_each(runtime, ts, keys=range(KEYS)):
    await asyncio.gather(*(runtime.send("w", reading(ts, key=key)) for key in keys))
    await runtime.idle()


def stored_parts(url):
    return sql(url, "SELECT count(*) FROM tflo_window_parts WHERE start = 0")[0][0]


@live
async def test_only_changed_keys_are_written_and_the_store_stays_bounded(store_url, commits):
    window_accumulator("w", sums, key="key")
    graph, seen = recorder("w")
    async with crashing(graph, store=store_url) as runtime:
        await read_each(runtime, 0)
        await checkpoint(runtime)
        commits.clear()
        await read_each(runtime, 1, [0, 1])
        await checkpoint(runtime)
        assert sum(len(commit["parts"]) for commit in commits) <= 4  # Compaction may add as many.
        for ts in range(2, 60):
            await read_each(runtime, ts, range(10))
            await checkpoint(runtime)
            assert stored_parts(store_url) <= 7 * KEYS  # 20 * KEYS are written in all.
        assert sql(store_url, "SELECT count(*) FROM tflo_journal") == [(0,)]
    async with Runtime(graph, store=store_url) as runtime:
        await read_each(runtime, 60)
    assert [row.value for row in seen[-KEYS:]] == [61] * 2 + [60] * 8 + [2] * 20


@live
async def test_the_parts_of_a_window_that_is_gone_are_deleted(tmp_path):
    url = f"sqlite:///{tmp_path / 'db'}"
    window_accumulator("w", sums, key="key")
    async with Runtime(recorder("w", "a")[0], store=url) as runtime:
        await read_each(runtime, 0)
    assert stored_parts(url) == KEYS
    async with Runtime(recorder("a")[0], store=url):
        await until(lambda: stored_parts(url) == 0)


@pytest.mark.parametrize("is_large", [False, True])
@live
async def test_only_a_large_checkpoint_waits_for_the_disk(is_large, tmp_path, commits, monkeypatch):
    window_accumulator("w", sums, key="key")
    graph, seen = recorder("w")
    if is_large:
        monkeypatch.setattr(checkpointer, "_BUFFER_BYTES", 1)
    async with Runtime(graph, store=tmp_path / "db") as runtime:
        await read_each(runtime, 0)
        reactor, disk = runtime.reactor("r").running, threading.Event()
        commits.clear()
        stall = asyncio.create_task(runtime._store.call(lambda _: disk.wait(20)))
        saving = asyncio.create_task(checkpoint(runtime))
        await until(lambda: len(reactor.journal._parts) > 2)
        assert (reactor.deferred is not None) == is_large
        assert len(reactor.journal._parts) <= 3 or not is_large
        sending = asyncio.create_task(runtime.send("w", reading(1, key=0)))
        await asyncio.sleep(0)
        disk.set()
        await asyncio.gather(stall, saving, sending)
        assert any(commit["journal"] for commit in commits[:2])
        assert len(commits) >= KEYS / 2
    assert seen[-1] == (0, 1, 2)


@contextlib.asynccontextmanager
async def halted_copy(runtime, monkeypatch):
    """A checkpoint whose copy goes no further than its first part until the block ends."""
    write, halted, goes_on = Checkpoints.write, threading.Event(), threading.Event()

    def halting(checkpoints, put, cursor):
        return write(
            checkpoints, lambda *part: (halted.set(), goes_on.wait(20), put(*part)), cursor
        )

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "write", halting)
        saving = asyncio.create_task(checkpoint(runtime))
        await until(halted.is_set)
        try:
            yield
        finally:
            goes_on.set()
            await saving


SENDS = {
    "send": lambda runtime, event: runtime.send("w", event),
    "with an id": lambda runtime, event: runtime.send("w", event, id="a"),
    "send_many": lambda runtime, event: runtime.send_many("w", [event]),
}


@pytest.mark.parametrize("sent", SENDS.values(), ids=SENDS)
@live
async def test_a_lookup_does_not_wait_for_a_copy_and_sees_every_acknowledged_event(
    sent, tmp_path, monkeypatch
):
    window_accumulator("w", sums, key="key")
    graph, _ = recorder("w")
    async with crashing(graph, store=tmp_path / "db") as runtime:
        await read_each(runtime, 0)
        handle = runtime.reactor("r")
        journal = handle.running.journal
        await lookups.peek(handle, "w", {"key": 7})
        async with halted_copy(runtime, monkeypatch):
            length = journal.length
            sending = asyncio.create_task(sent(runtime, reading(1, key=7)))
            await until(lambda: journal.durable == journal.length > length)
            assert (await lookups.peek(handle, "w", {"key": 7})).value == 1
            assert handle.peek("w", {"key": 7}).value == 1
            assert not (await asyncio.wait([sending], timeout=0.05))[0]
        await sending
        assert handle.peek("w", {"key": 7}).value == 2
    async with Runtime(graph, store=tmp_path / "db") as runtime:
        await runtime.idle()
        totals = [runtime.reactor("r").peek("w", {"key": key}).value for key in range(KEYS)]
    assert totals == [1 + (key == 7) for key in range(KEYS)]


@live
async def test_until_the_first_lookup_events_are_acknowledged_during_a_copy(tmp_path, monkeypatch):
    window_accumulator("w", sums, key="key")
    async with Runtime(recorder("w")[0], store=tmp_path / "db") as runtime:
        await read_each(runtime, 0)
        async with halted_copy(runtime, monkeypatch):
            await runtime.send("w", reading(1, key=7))
            lookup = asyncio.create_task(lookups.peek(runtime.reactor("r"), "w", {"key": 7}))
            await asyncio.sleep(0.05)
        assert (await lookup).value == 2


@live
async def test_no_row_is_longer_than_the_limit(store_url, monkeypatch):
    monkeypatch.setattr(Blobs, "row_bytes", 100)
    state_accumulator(name="a")(lambda: None)
    graph, seen = recorder("a", strategy="sequential")
    events = [letter * 1000 for letter in "abcd"]
    async with Runtime(graph, store=store_url) as runtime:
        await send(runtime, "a", *events[:2])
    async with crashing(graph, store=store_url) as runtime:
        await send(runtime, "a", events[2])
    assert longest_row(store_url) == 100
    async with Runtime(graph, store=store_url, retention=1) as runtime:
        logged = await runtime.reactor("r").recent_fires()
        await send(runtime, "a", events[3])
    assert [fire.inputs["a"] for fire in logged] == [events[:n] for n in (1, 2, 3)]
    assert seen[-1] == events
    left = sql(store_url, "SELECT of_table FROM tflo_long_values WHERE start = 0 ORDER BY 1")
    assert left == [("tflo_checkpoints",), ("tflo_fires",)]
