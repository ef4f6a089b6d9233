"""Real processes share a topic, and join, leave, die and freeze in mid-stream."""

import contextlib
import json
import os
import signal
import time

import pytest

from tests import processes
from tests.tflo.connect.kafka.jobs import KEYS, closing_time, ordered, readings, select, single

WORKER = """
    import asyncio, json, logging, os, signal, sys
    from pathlib import Path
    from tests.tflo.connect.kafka.jobs import KEYS, build
    from tflo import KafkaShardRouter
    from tflo.connect.kafka import KafkaSink
    from tflo.connect.kafka.partition_store import PartitionStore
    from tflo.runner.checkpoints import Checkpoints
    from tflo.store.blobs import Blobs

    Checkpoints.part_bytes, Blobs.row_bytes = 300, 400
    folder, topic, out, store, config, every = sys.argv[1:]
    folder, config = Path(folder), json.loads(config)
    logging.basicConfig(filename=folder / "log")
    router = KafkaShardRouter(
        build, key="k", topic=topic, group=topic, store=store, config=config, checkpoint_every=every
    )

    def signal_if_asked(moment):
        if (folder / moment).exists():
            number = int((folder / moment).read_text())
            (folder / moment).unlink()
            os.kill(os.getpid(), number)

    def watch(name):
        method = getattr(PartitionStore, name)

        def watched(*arguments):
            result = method(*arguments)
            signal_if_asked(name)
            return result

        setattr(PartitionStore, name, watched)

    watch("put_parts")
    watch("delete_some_parts")

    async def show():
        while True:
            (folder / "draft").write_text(json.dumps(list(filter(router.owns, KEYS))))
            (folder / "draft").replace(folder / "keys")
            await asyncio.sleep(0.02)

    async def main():
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, router.stop)
        showing = asyncio.create_task(show())
        async with KafkaSink(out, servers=config["bootstrap.servers"]) as send:

            async def sink(batch):
                await send(batch)
                signal_if_asked("batch")  # Its outputs are out, and its state is unsaved.

            await router.run(sink)

    asyncio.run(main())
"""


class Worker:
    def __init__(self, folder, *arguments):
        folder.mkdir()
        self.folder, self.process = folder, processes.start(WORKER, str(folder), *arguments)

    @property
    def keys(self):
        path = self.folder / "keys"
        return set(json.loads(path.read_text())) if path.exists() else set()

    def signal_after_next(self, moment, number):
        (self.folder / "next").write_text(str(int(number)))
        (self.folder / "next").replace(self.folder / moment)

    def leave(self):
        self.process.terminate()
        processes.finish(self.process)


class Group:
    """Records flow whenever it waits for something."""

    def __init__(self, kafka, folder, store):
        self.kafka, self.folder, self.store = kafka, folder, store
        self.topic, self.out = kafka.topic(4), kafka.topic()
        self.records, self.sent, self.workers = readings(20_000), 0, []

    def start(self, every):
        arguments = self.topic, self.out, self.store, json.dumps(self.kafka.config), every
        self.workers.append(Worker(self.folder / str(len(self.workers)), *arguments))
        return self.workers[-1]

    def until(self, condition, flowing=True):
        deadline = time.monotonic() + 120
        while not condition():
            for process in (worker.process for worker in self.workers):
                assert process.poll() in (None, 0, -signal.SIGKILL), process.stderr.read()
            assert time.monotonic() < deadline
            if flowing:
                self.kafka.send(self.topic, self.records[self.sent : self.sent + 10])
                self.sent += 10
            time.sleep(0.1)

    def until_split(self, *workers):
        def is_split():
            shares = [worker.keys for worker in workers]
            return all(shares) and sorted(key for share in shares for key in share) == sorted(KEYS)

        self.until(is_split)

    def saved(self):
        return select(self.store, "SELECT * FROM tflo_kafka_partitions ORDER BY 3")

    def states(self):
        """Each partition's offset and head, and the parts that the head needs."""
        query = """
            SELECT partition, next_offset, head.data, part.part, part.data
            FROM tflo_kafka_partitions
            JOIN tflo_kafka_heads AS head USING (partition)
            JOIN tflo_kafka_parts AS part USING (partition)
            WHERE first_part <= part.part AND part.part < end_part
            ORDER BY partition, head.start, part.part, part.start
        """
        return select(self.store, query)

    def check(self):
        """The distinct outputs are a single graph's. Gives how many were repeats."""
        ending = closing_time(self.sent)
        self.kafka.send(self.topic, ending)
        total = self.sent + len(ending)
        self.until(lambda: sum(row.next_offset for row in self.saved()) == total, flowing=False)
        payloads = [message.value() for message in self.kafka.messages(self.out)]
        distinct = list(map(json.loads, set(payloads)))
        assert len({one["id"] for one in distinct}) == len(distinct)
        rows = [(one["key"], one["ts"], one["value"]) for one in distinct]
        assert ordered(rows) == ordered(single(self.records[: self.sent] + ending))
        return len(payloads) - len(distinct)

    def close(self):
        for worker in self.workers:
            with worker.process:
                worker.process.kill()


@pytest.fixture
def group_on(kafka, tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda store: stack.enter_context(contextlib.closing(Group(kafka, tmp_path, store)))


def test_one_joins_one_leaves_and_one_is_killed(group_on, tmp_path):
    group = group_on(f"sqlite:///{tmp_path / 'state.db'}")
    leaving, killed = group.start("1h"), group.start("1s")
    group.until_split(leaving, killed)
    joining = group.start("300ms")
    group.until_split(leaving, killed, joining)
    leaving.leave()
    group.until_split(killed, joining)
    killed.signal_after_next("batch", signal.SIGKILL)
    group.until_split(joining)
    assert killed.process.wait() == -signal.SIGKILL
    assert group.check() > 0
    joining.leave()


def test_a_frozen_owner_that_wakes_up_cannot_overwrite_its_successor(group_on, store_url):
    group = group_on(store_url)
    frozen, successor = group.start("300ms"), group.start("300ms")
    group.until_split(frozen, successor)
    frozen.signal_after_next("batch", signal.SIGSTOP)
    group.until_split(successor)
    group.until(lambda: sum(row.next_offset for row in group.saved()) == group.sent, flowing=False)
    before = group.states()
    assert before
    os.kill(frozen.process.pid, signal.SIGCONT)
    group.until(lambda: "taken over" in (frozen.folder / "log").read_text(), flowing=False)
    assert group.states() == before
    group.until_split(frozen, successor)
    assert group.check() > 0


def test_owners_are_killed_in_a_checkpoint_and_in_a_compaction(group_on, store_url):
    group = group_on(store_url)
    writing, compacting = group.start("300ms"), group.start("300ms")
    group.until_split(writing, compacting)
    writing.signal_after_next("put_parts", signal.SIGKILL)
    group.until_split(compacting)
    group.until(lambda: all(row.first_part for row in group.saved()))
    compacting.signal_after_next("delete_some_parts", signal.SIGKILL)
    group.until(lambda: compacting.process.poll() is not None)
    assert writing.process.wait() == compacting.process.wait() == -signal.SIGKILL
    group.until_split(group.start("300ms"))
    assert group.check() > 0
