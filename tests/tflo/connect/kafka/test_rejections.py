"""A failing timer or buffered message is one dead letter, and the partition goes on."""

import json

import tflo
from tests.tflo.connect.kafka.test_source import read, rows_of
from tests.tflo.reactor.live import live
from tests.tflo.runner.test_rejections_in_services import BUFFER, falls, inverse_sums, inverses
from tflo.connect.kafka import KafkaSource
from tflo.rows import Record


def letters_of(batches):
    return [letter for batch in batches for letter in batch.dead_letters]


@live
async def test_a_buffered_message_is_a_dead_letter_under_its_own_id_after_a_restart(kafka):
    topic, graph = kafka.topic(), tflo.compile(inverses, key="k", policy=BUFFER)
    records = [{"k": "a", "ts": n, "x": int(n != 20), "unread": n} for n in range(60)]
    kafka.send(topic, records[:22])
    before = await read(KafkaSource(topic, servers=kafka.servers), 22, graph)
    restarted = tflo.compile(inverses, key="k", policy=BUFFER)
    restarted.restore(graph.snapshot())
    kafka.send(topic, records[22:])
    after = await read(KafkaSource(topic, servers=kafka.servers, offsets={0: 22}), 60, restarted)
    (letter,) = letters_of(before + after)
    assert (letter.id, json.loads(letter.payload)) == (f"{topic}:0:20", records[20])
    assert [row.ts for row in rows_of(before + after)] == [n for n in range(55) if n != 20]


@live
async def test_each_failing_timer_is_a_dead_letter_with_an_id_of_its_own(kafka):
    topic, graph = kafka.topic(), tflo.compile(inverse_sums, key="k")
    sent = [("a", 1, 0), ("b", 2, 0), ("c", 3, 4), ("a", 11, 2), ("a", 21, 2)]
    kafka.send(topic, [{"k": k, "ts": ts, "x": x} for k, ts, x in sent])
    found = await read(KafkaSource(topic, servers=kafka.servers), 5, graph)
    assert [(letter.id, letter.key) for letter in letters_of(found)] == [
        (f"{topic}:0:3:rejected:0", b"a"),
        (f"{topic}:0:3:rejected:1", b"b"),
    ]
    assert rows_of(found) == [("c", 10, 0.25), ("a", 20, 0.5)]


@live
async def test_a_record_that_no_snapshot_could_hold_is_one_dead_letter(kafka):
    def decoder(payload):
        fields = json.loads(payload)
        return Record(fields | {"extra": object() if fields["ts"] == 1 else {1}})

    topic, graph = kafka.topic(), tflo.compile(falls, key="k")
    kafka.send(topic, [{"k": "a", "ts": ts, "x": 1} for ts in range(3)])
    found = await read(KafkaSource(topic, servers=kafka.servers, decoder=decoder), 3, graph)
    assert [letter.id for letter in letters_of(found)] == [f"{topic}:0:1"]
    assert graph.snapshot()
