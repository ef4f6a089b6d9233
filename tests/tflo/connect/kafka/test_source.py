"""A topic into one graph, and rows into a topic."""

import asyncio
import contextlib
import json
import threading
import traceback

import confluent_kafka as ck
import msgpack
import pytest

import tflo
from tests import processes
from tests.tflo.connect.kafka.jobs import KEYS, build, readings, single
from tests.tflo.reactor.live import live, until
from tflo.connect.kafka import (
    Batch,
    KafkaError,
    KafkaShardRouter,
    KafkaSink,
    KafkaSource,
    OffsetError,
    partition_reader,
)
from tflo.connect.kafka.partitioners import function_of
from tflo_cep import Pattern

PRODUCE, FETCH = 0, 1


async def read(source, count, graph=None):
    """The batches of the messages up to a sum of offsets."""
    found, graph = [], graph or tflo.compile(build, key="k")
    async with asyncio.timeout(60), contextlib.aclosing(source.through(graph)) as taken:
        async for batch in taken:
            found.append(batch)
            if sum(source.offsets.values()) >= count:
                return found
    raise AssertionError


def pairs(found):
    return [pair for batch in found for pair in batch]


def rows_of(found):
    return [row for batch in found for row in batch.rows]


def batch_of(rows):
    return Batch("in", 0, rows, [], list(range(len(rows))), list(range(1, len(rows) + 1)))


@live
async def test_rows_and_ids_do_not_depend_on_how_batches_are_cut(kafka, monkeypatch):
    topic, records = kafka.topic(), readings(500)
    kafka.send(topic, records)
    whole = await read(KafkaSource(topic, servers=kafka.servers), 500)
    monkeypatch.setattr(partition_reader, "_CHUNK", 1)
    cut = await read(KafkaSource(topic, servers=kafka.servers), 500)
    graph = tflo.compile(build, key="k")
    expected = [
        (f"{topic}:0:{offset}:{n}", row)
        for offset, record in enumerate(records)
        for n, row in enumerate(graph.push(record))
    ]
    assert len(cut) > 30
    assert any(row.value["silent"] for _, row in expected)
    assert pairs(whole) == pairs(cut) == expected


@live
async def test_a_snapshot_with_the_offsets_goes_on_exactly(kafka):
    topic, records = kafka.topic(), readings(200)
    first, second = tflo.compile(build, key="k"), tflo.compile(build, key="k")
    kafka.send(topic, records[:120])
    source = KafkaSource(topic, servers=kafka.servers)
    before = await read(source, 120, first)
    kafka.send(topic, records[120:])
    offsets = second.restore(first.snapshot(cursor=source.offsets))
    after = await read(KafkaSource(topic, servers=kafka.servers, offsets=offsets), 200, second)
    assert rows_of(before + after) == single(records)


@live
async def test_a_decoder_of_ones_own_runs_off_the_event_loop(kafka):
    topic, records, threads = kafka.topic(), readings(20), set()

    def decoder(payload):
        threads.add(threading.current_thread())
        return msgpack.unpackb(payload)

    kafka.send(topic, map(msgpack.packb, records))
    found = await read(KafkaSource(topic, servers=kafka.servers, decoder=decoder), 20)
    assert rows_of(found) == single(records)
    assert threading.current_thread() not in threads


@live
async def test_bad_messages_are_dead_letters_and_leave_no_trace(kafka):
    bad = {
        b"{oops": "JSONDecodeError",
        b"\xff\xfe": "UnicodeDecodeError",
        b"": "JSONDecodeError",
        b"[" * 100_000: "RecursionError",
        None: "tombstone",
        b"null": "no field 'k'",
        b"[1]": "no field 'k'",
        b'{"k": "a", "ts": 900}': "no field 'x'",
        b'{"k": "a", "ts": 900, "x": "text"}': "a number belongs there",
        b'{"k": {}, "ts": 900, "x": 1}': "'k'",
        b'{"k": "a", "ts": 1e99, "x": 1}': "'ts'",
        b'{"k": "a", "ts": 0, "x": 1}': "went back",
    }
    topic, records = kafka.topic(), readings(len(bad))
    kafka.send(topic, [one for pair in zip(records, bad, strict=True) for one in pair])
    found = await read(KafkaSource(topic, servers=kafka.servers), 2 * len(bad))
    letters = [letter for batch in found for letter in batch.dead_letters]
    assert pairs(found) == [(f"{topic}:0:{2 * n}:0", r) for n, r in enumerate(single(records))]
    assert [letter.payload for letter in letters] == list(bad)
    for n, letter in enumerate(letters):
        assert letter.id == f"{topic}:0:{2 * n + 1}"
        assert bad[letter.payload] in letter.error


def rises(t):
    t.timestamp("ts", unit="s")
    return Pattern("rise").when(lambda e: e.x < 0.5).then(lambda e: 1 / e.y > 0 and e.x > 0.5)


@live
async def test_a_failure_in_mid_step_is_undone(kafka, monkeypatch):
    monkeypatch.setattr(partition_reader, "_CHUNK", 1)

    def compiled():
        return tflo.compile(lambda t: rises(t).emit(lambda m: 1 // m.all()[-1].z), key="k")

    topic = kafka.topic()
    records = [r | {"y": 1, "z": int(r["ts"] % 7 > 0)} for r in readings(300)]
    kafka.send(topic, records)
    graph, expected, failed = compiled(), [], []
    for offset, record in enumerate(records):
        before = graph.snapshot()
        try:
            expected += graph.push(record)
        except ZeroDivisionError:
            assert not graph.is_broken
            graph.restore(before)
            failed.append(f"{topic}:0:{offset}")
    found = await read(KafkaSource(topic, servers=kafka.servers), 300, compiled())
    assert failed
    assert [letter.id for batch in found for letter in batch.dead_letters] == failed
    assert rows_of(found) == expected


@live
async def test_a_record_that_a_pattern_could_not_save_is_a_dead_letter(kafka):
    topic, graph = kafka.topic(), tflo.compile(rises, key="k")
    nested = [json.loads("[" * depth + "]" * depth) for depth in range(90, 110)]
    kafka.send(topic, [{"k": n, "ts": 0, "x": 0, "y": y} for n, y in enumerate(nested)])
    found = await read(KafkaSource(topic, servers=kafka.servers), len(nested), graph)
    errors = [letter.error for batch in found for letter in batch.dead_letters]
    assert all("nested more than" in error for error in errors)
    graph.restore(graph.snapshot())
    assert 0 < graph.stats.keys == len(nested) - len(errors) < len(nested)


def unanswered(t):
    t.timestamp("ts", unit="s")
    asked = Pattern("late").when(lambda e: e.ts == 0)
    return asked.not_then(lambda e: e.x > 1).within("2s").emit(lambda match: 1 / 0)


@pytest.mark.parametrize(
    ("graph", "policy"),
    [(rises, tflo.OutOfOrderPolicy.Buffer("2s")), (unanswered, tflo.OutOfOrderPolicy.Error)],
)
@live
async def test_a_fault_that_stays_in_the_graph_is_not_blamed_on_later_messages(
    kafka, graph, policy
):
    topic = kafka.topic()
    kafka.send(topic, [{"k": "a", "ts": n, "x": 0, "y": int(n != 1)} for n in range(150)])
    source = KafkaSource(topic, servers=kafka.servers)
    found = await read(source, 150, tflo.compile(graph, key="k", policy=policy))
    (letter,) = [letter for batch in found for letter in batch.dead_letters]
    assert letter.id == (f"{topic}:0:1" if graph is rises else f"{topic}:0:2:rejected:0")
    assert "ZeroDivisionError" in letter.error


@live
async def test_rows_that_a_snapshot_holds_come_out_once(kafka):
    topic, records, graph = kafka.topic(), readings(100), tflo.compile(build, key="k")
    cut = next(n for n in range(100) if len(single(records[: n + 1])) > n + 1) + 1
    rows = tflo.stream(iter(records[:cut])).through(graph)
    taken = [next(rows) for _ in range(cut)]
    kafka.send(topic, [b"{oops", *records[cut:]])
    found = await read(KafkaSource(topic, servers=kafka.servers), 101 - cut, graph)
    assert taken + rows_of(found) == single(records)


@live
async def test_an_offset_that_is_not_in_the_topic_is_an_error(kafka, caplog):
    topic, records = kafka.topic(), readings(20)
    kafka.send(topic, records[:10])
    kafka.send(topic, records[10:])
    kafka.remove_before(topic, 0, 10)
    config = {"bootstrap.servers": kafka.servers, "auto.offset.reset": "earliest"}
    for offsets, problem in [({0: 3}, "3 to 9"), ({0: 21}, "ends at 20"), ({1: 0}, "only 1")]:
        with pytest.raises(OffsetError, match=problem):
            await read(KafkaSource(topic, config=config, offsets=offsets), 20)
    skipping = KafkaSource(topic, config=config, offsets={0: 3}, skip_removed=True)
    assert rows_of(await read(skipping, 20)) == single(records[10:])
    assert "3 to 9" in caplog.text


@live
async def test_retention_that_overtakes_a_reader_is_an_error(mock):
    topic = mock.topic()
    for _ in range(8):
        mock.send(topic, [b" " * 2000 + b"{}"])
    slow = {"queued.min.messages": 1, "max.partition.fetch.bytes": 1000}
    source = KafkaSource(topic, config=mock.config | slow)
    taken = source.through(tflo.compile(build, key="k"))
    await anext(taken)
    mock.remove_before(topic, 0, 7)
    with pytest.raises(OffsetError, match="Retention has removed"):
        [batch async for batch in taken]


@live
async def test_a_refused_fetch_skips_nothing(mock):
    topic, records = mock.topic(), readings(50)
    mock.send(topic, records)
    mock.refuse(FETCH, ck.KafkaError.TOPIC_AUTHORIZATION_FAILED, ck.KafkaError.INVALID_MSG)
    assert rows_of(await read(KafkaSource(topic, config=mock.config), 50)) == single(records)


@live
async def test_a_source_that_starts_in_an_outage_is_degraded_and_recovers(mock):
    topic, records = mock.topic(), readings(10)
    mock.send(topic, records)
    source = KafkaSource(topic, config=mock.config)
    with mock.down():
        task = asyncio.create_task(read(source, 10))
        await until(lambda: source.health == "Degraded")
        assert "refused" in source.problem
    assert rows_of(await task) == single(records)
    assert source.health == "Stopped"


@live
async def test_the_sink_writes_json_where_hash_shard_expects_each_key(kafka):
    topic = kafka.topic(4)
    rows = [
        tflo.Row(key, 5, {"z": tflo.Absent.WarmingUp, "x": 1.5}) for key in [*KEYS, 7, ("a", 1)]
    ]
    small_queue = {"queue.buffering.max.messages": 5}
    async with KafkaSink(topic, servers=kafka.servers, config=small_queue) as sink:
        await sink(batch_of(rows))
    found = {dict(m.headers())["tflo-id"].decode(): m for m in kafka.messages(topic, 4)}
    assert len(found) == len(rows)
    for name, row in batch_of(rows):
        key = list(row.key) if isinstance(row.key, tuple) else row.key
        value = {"z": "WarmingUp", "x": 1.5}
        assert json.loads(found[name].value()) == {"id": name, "key": key, "ts": 5, "value": value}
        assert tflo.HashShard(found[name].partition(), 4).owns(row.key)


@live
async def test_the_sink_raises_a_refusal_and_parks_a_row_that_is_too_large(mock):
    topic, batch = mock.topic(), batch_of([tflo.Row(None, 0, 2_000_000), tflo.Row(None, 1, 3)])
    async with KafkaSink(topic, config=mock.config, encoder=lambda o: bytes(o["value"])) as sink:
        await sink(batch)
        assert [(d.id, len(d.payload)) for d in batch.dead_letters] == [("in:0:0:0", 2_000_000)]
        assert [message.value() for message in mock.messages(topic)] == [bytes(3)]
        mock.refuse(PRODUCE, ck.KafkaError.TOPIC_AUTHORIZATION_FAILED)
        with pytest.raises(KafkaError, match="authorization"):
            await sink(batch)
    with pytest.raises(ValueError, match="acks=0"):
        await KafkaSink(topic, config=mock.config | {"acks": 0})(batch)


@pytest.mark.parametrize(
    ("ours", "theirs"), [("murmur2", "murmur2"), ("crc32", "consistent_random")]
)
def test_the_partitioners_are_librdkafkas(kafka, ours, theirs):
    topic = kafka.topic(5)
    kafka.send(topic, readings(100), partitioner=theirs)
    found = {message.key().decode(): message.partition() for message in kafka.messages(topic, 5)}
    assert found == {key: function_of(ours)(key, 5) for key in KEYS}


@live
async def test_settings_reach_the_client_and_secrets_reach_no_error(mock, caplog):
    topic, secret = mock.topic(), "hunter" + "2"
    login = {"sasl.mechanism": "PLAIN", "sasl.username": "me", "sasl.password": secret}
    config = mock.config | login | {"security.protocol": "SASL_PLAINTEXT"}
    source = KafkaSource(topic, config=config)
    task = asyncio.create_task(read(source, 1))
    await until(lambda: "SASL" in (source.problem or ""))  # The mock knows no SASL.
    texts = [source.problem, repr(source), caplog.text]
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    for wrong in ({"security.protocol": secret}, {"bootstrap.servers": f"me:{secret}@127.0.0.1"}):
        with pytest.raises((KafkaError, ValueError), match=r"security\.protocol|login") as caught:
            await read(KafkaSource(topic, config=config | wrong), 1)
        texts += traceback.format_exception(caught.value)
    assert secret not in "".join(texts)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"topic": "^a.*"}, "topic's name"),
        ({"group": ""}, "group must be"),
        ({"servers": None}, "Name the brokers"),
        ({"decoder": "json"}, "decoder must be"),
        ({"offsets": {0: -1}}, "offsets must be"),
        ({"partitioner": "java"}, "partitioner must be"),
        ({"checkpoint_every": "soon"}, "checkpoint_every"),
        ({"router": tflo.LocalShard()}, "no option router"),
    ],
)
def test_bad_arguments_are_named(kafka, monkeypatch, options, problem):
    monkeypatch.delenv("TFLO_KAFKA_SERVERS", raising=False)
    good = {"topic": "t", "group": "g", "store": "sqlite://", "servers": kafka.servers}
    with pytest.raises((TypeError, ValueError), match=problem):
        KafkaShardRouter(build, **good | options)


def test_without_the_extra_only_using_it_is_an_error():
    script = """
        import inspect, sys
        sys.modules["confluent_kafka"] = sys.modules["sqlalchemy"] = None
        import tflo
        from tflo import *
        inspect.getmembers(tflo)
        try:
            KafkaShardRouter(print, topic="t", group="g", store="s")
        except ModuleNotFoundError as error:
            print(error)
    """
    assert "[kafka]" in processes.run(script)[0]
