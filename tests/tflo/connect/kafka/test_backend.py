"""`stream_accumulator(type="kafka")`."""

import asyncio
import threading

import pytest

from tests import processes
from tests.tflo.reactor.live import crashing, live, recorder, until
from tflo.connect.kafka.topic_backend import KafkaBackend
from tflo.reactor import Runtime, stream_accumulator


@pytest.fixture
def store(tmp_path):
    return tmp_path / "state.db"


def declare(brokers, topic):
    @stream_accumulator(type="kafka", topic=topic, group=topic, config=brokers.config)
    def numbers(event):
        return event["n"]


def send(brokers, topic, numbers):
    brokers.send(topic, [{"k": n, "n": n} for n in numbers])


def counting(name="r"):
    return recorder("numbers", name=name, strategy="sequential")


def test_it_needs_no_import_or_registration(kafka):
    script = """
        import asyncio, sys
        from tests.tflo.reactor.live import recorder, until
        from tflo.reactor import Runtime, stream_accumulator

        @stream_accumulator(type="kafka", topic=sys.argv[1], group=sys.argv[1])
        def numbers(event):
            return event["n"]

        async def main():
            builder, seen = recorder("numbers")
            async with Runtime(builder):
                await until(lambda: seen)
            print(seen)

        asyncio.run(main())
    """
    topic = kafka.topic()
    send(kafka, topic, [7])
    assert processes.run(script, topic, TFLO_KAFKA_SERVERS=kafka.servers) == ["[7]"]


@live
async def test_a_crash_loses_nothing_and_bad_messages_are_dead_letters(kafka, store):
    topic, (builder, seen) = kafka.topic(3), counting()
    declare(kafka, topic)
    kafka.send(topic, [b"{oops", None, b"{}"], partition=0)
    send(kafka, topic, range(1, 50))
    async with crashing(builder, store=store):
        await until(lambda: sum(kafka.committed(topic, topic, 3)) == 52)
    send(kafka, topic, range(50, 100))
    async with Runtime(builder, store=store) as runtime:
        await until(lambda: set(seen) == set(range(1, 100)))
        letters = runtime.reactor("r").dead_letters()
    assert [letter.payload for letter in letters] == [b"{oops", None, {}]
    assert "tombstone" in letters[1].error


@live
async def test_with_no_store_it_goes_on_from_the_groups_offsets(kafka):
    topic, (builder, seen) = kafka.topic(2), counting()
    declare(kafka, topic)
    for numbers in (range(1, 10), range(10, 20)):
        send(kafka, topic, numbers)
        async with Runtime(builder):
            await until(lambda last=numbers[-1]: sum(kafka.committed(topic, topic, 2)) == last)
    assert sorted(seen) == list(range(1, 20))


@live
async def test_reactors_at_different_offsets_each_get_every_message_once(kafka, store):
    topic, (ahead, first), (behind, second) = kafka.topic(2), counting("a"), counting("b")
    declare(kafka, topic)
    stages = [(0, [ahead, behind]), (1, [ahead]), (0, [ahead, behind]), (1, [ahead, behind])]
    for stage, (partition, builders) in enumerate(stages):
        kafka.send(topic, [{"n": 10 * stage + n} for n in range(1, 11)], partition)
        async with Runtime(*builders, store=store):
            lists = [first, second][: len(builders)]
            await until(lambda lists=lists, n=10 * stage + 10: min(map(len, lists)) >= n)
    assert sorted(first) == sorted(second) == list(range(1, 41))


@live
async def test_an_outage_is_degraded_and_recovers(mock, store):
    topic, (builder, seen) = mock.topic(2), counting()
    declare(mock, topic)
    send(mock, topic, range(1, 10))
    async with Runtime(builder, store=store) as runtime:
        handle = runtime.reactor("r")
        await until(lambda: len(seen) == 9)
        with mock.down():
            await until(lambda: handle.health == "Degraded")
        send(mock, topic, range(10, 20))
        await until(lambda: handle.health == "Live" and len(seen) >= 19)
    assert sorted(seen) == list(range(1, 20))


@live
async def test_a_commit_that_an_outage_catches_does_not_hold_up_closing(mock):
    topic = mock.topic()
    send(mock, topic, [1])
    backend = KafkaBackend(topic, topic, config=mock.config | {"session.timeout.ms": 300_000})
    await backend.open(None)
    (message,) = await backend.read()
    with mock.down():
        await backend.commit(message.position)
        await asyncio.wait_for(backend.close(), 60)
    await until(lambda: all(t.name != "tflo-kafka-close" for t in threading.enumerate()))


@live
async def test_an_offset_that_retention_has_removed_is_never_skipped(kafka, store, caplog):
    topic, (builder, seen) = kafka.topic(), counting()
    declare(kafka, topic)
    send(kafka, topic, [1])
    async with Runtime(builder, store=store):
        await until(lambda: seen)
    send(kafka, topic, [2])
    send(kafka, topic, [3])
    kafka.remove_before(topic, 0, 2)
    async with Runtime(builder, store=store) as runtime:
        await until(lambda: caplog.text.count("Retention has removed") > 1)
        assert runtime.reactor("r").health != "Live"
    assert seen == [1]
