"""A partition's checkpoints in parts: crashes, former owners, and the size of the store."""

import contextlib
import itertools

import pytest

import tflo
from tests.tflo.connect.kafka.jobs import (
    KEYS,
    Outputs,
    build,
    closing_time,
    readings,
    router_on,
    running,
    select,
    single,
)
from tests.tflo.reactor.live import live, until
from tflo.connect.kafka import DeadLetter
from tflo.connect.kafka.partition_checkpoints import PartitionCheckpoints
from tflo.connect.kafka.partition_store import Checkpoint, PartitionStore
from tflo.reactor import OwnershipError, StoreError
from tflo.runner.checkpoints import Checkpoints, resume
from tflo.store.blobs import Blobs

pytestmark = pytest.mark.usefixtures("tiny_parts")
RECORDS = readings(2000)


class Owner:
    """Claims partition 0, and goes on through `RECORDS` from its checkpoint."""

    def __init__(self, store, start_over=False):
        self.checkpoints = PartitionCheckpoints(store, 0)
        self.graph, self.offset = tflo.compile(build, key="k"), 0
        if start_over:
            self.checkpoints.start_over()
        if head := self.checkpoints.take_head():
            parts, self.offset = self.checkpoints.read_parts, self.checkpoints.last.next_offset
            resume(self.graph, [head], accept_fresh=False, option="", read_parts=parts)
        self._write = Checkpoints(self.graph).write

    def feed(self, count):
        self.offset += count
        return single(RECORDS[self.offset - count : self.offset], self.graph)

    def save(self, letters=()):
        self.checkpoints.save(self._write, Checkpoint(0, self.offset), letters)

    def delete_all(self):
        while self.checkpoints.has_obsolete_parts:
            self.checkpoints.delete_some()

    def check(self):
        """Its next rows are those of a graph that was never saved."""
        graph = tflo.compile(build, key="k")
        single(RECORDS[: self.offset], graph)
        expected = single(RECORDS[self.offset : self.offset + 80], graph)
        assert self.feed(80) == expected


@pytest.fixture
def store(store_url):
    with contextlib.closing(PartitionStore(store_url, "g", "t")) as opened:
        yield opened


def stored_parts(url):
    return [n for (n,) in select(url, "SELECT DISTINCT part FROM tflo_kafka_parts ORDER BY 1")]


@contextlib.contextmanager
def failing(monkeypatch, number, is_committed=False):
    """The store's transaction with this number fails, before its commit or just after it."""
    begin, numbers = PartitionStore._transaction, itertools.count()

    @contextlib.contextmanager
    def transaction(self):
        fails = next(numbers) == number
        with begin(self) as connection:
            yield connection
            if fails and not is_committed:
                raise StoreError("The connection is lost.")
        if fails:
            raise StoreError("The connection is lost.")

    with monkeypatch.context() as patch:
        patch.setattr(PartitionStore, "_transaction", transaction)
        with pytest.raises(StoreError, match="connection is lost"):
            yield


@pytest.mark.parametrize("goes_on", [False, True], ids=["crashes", "tries again"])
def test_a_failure_in_any_transaction_loses_nothing(store, monkeypatch, goes_on):
    for number in range(0, 36, 1 + goes_on):
        owner = Owner(store)
        saved = owner.offset
        with failing(monkeypatch, number, is_committed=number % 3 == 0):
            while True:
                owner.feed(7)
                owner.save()
                saved = owner.offset
                owner.delete_all()
        if goes_on:
            owner.feed(2)
            owner.save()
            saved = owner.offset
        successor = Owner(store)
        assert successor.offset in (saved, owner.offset)
        successor.check()
    assert successor.checkpoints.last.first_part > 0


def test_a_former_owner_can_neither_write_nor_delete_nor_read(store, store_url):
    former = Owner(store)
    former.feed(50)
    former.save()
    with contextlib.closing(PartitionStore(store_url, "g", "t")) as other:
        successor = Owner(other)
        successor.feed(10)
        successor.save([DeadLetter("a", None, b"", "\0\ud800")])
    tables = [f"tflo_kafka_{name}" for name in ("partitions", "heads", "parts", "dead_letters")]
    before = [select(store_url, f"SELECT * FROM {table}") for table in tables]
    for count in (0, 30):  # The first would be one commit, and the second would put parts before.
        former.feed(count)
        with pytest.raises(OwnershipError):
            former.save([DeadLetter("b", None, b"", "")])
    with pytest.raises(OwnershipError):
        former.checkpoints.delete_some()
    with pytest.raises(OwnershipError):
        next(former.checkpoints.read_parts(0, 1))
    assert [select(store_url, f"SELECT * FROM {table}") for table in tables] == before
    assert [letter.id for letter in store.dead_letters("", 10)] == ["a"]
    last = Owner(store)
    assert last.offset == 60
    last.check()


def test_other_groups_and_partitions_keep_their_parts(store, store_url):
    with contextlib.closing(PartitionStore(store_url, "other", "t")) as other:
        owner = Owner(store)
        owner.feed(50)
        owner.save()
        for empty in (PartitionCheckpoints(other, 0), PartitionCheckpoints(store, 1)):
            assert (empty.last, empty.take_head()) == (Checkpoint(), None)
            empty.delete_some()
    Owner(store).check()


def test_a_checkpoint_writes_only_what_changed_in_bounded_rows(store, store_url):
    owner = Owner(store)
    owner.feed(100)
    owner.save()
    whole = stored_parts(store_url)
    owner.feed(1)
    owner.save()
    assert 0 < len(stored_parts(store_url)) - len(whole) <= len(whole) / 3
    for table in ("heads", "parts"):
        ((longest,),) = select(store_url, f"SELECT max(length(data)) FROM tflo_kafka_{table}")
        assert longest <= Blobs.row_bytes


def test_the_store_stays_bounded_even_with_no_time_for_deleting(store, store_url):
    owner, counts = Owner(store), []
    for _ in range(60):
        owner.feed(10)
        owner.save()
        counts.append(len(stored_parts(store_url)))
    # A compaction leaves up to 2 parts for each key. The next begins at over twice that and adds 2,
    # and the obsolete parts of the one before may still be there.
    assert max(counts) <= 12 * len(KEYS) < owner.checkpoints.last.end_part / 3


def test_the_leftovers_of_a_crash_are_deleted(store, store_url, monkeypatch):
    owner = Owner(store)
    owner.feed(100)
    owner.save()
    needed = stored_parts(store_url)
    owner.feed(100)
    with failing(monkeypatch, 5):
        owner.save()
    assert len(stored_parts(store_url)) > len(needed)
    Owner(store).delete_all()
    assert stored_parts(store_url) == needed


def test_starting_over_keeps_the_saved_state_until_it_is_replaced(store, store_url, monkeypatch):
    owner = Owner(store)
    owner.feed(300)
    owner.save()
    replaced = stored_parts(store_url)
    crashing = Owner(store, start_over=True)
    crashing.feed(100)
    with failing(monkeypatch, 5):
        crashing.save()
    Owner(store).check()
    for start_over in (True, False):
        owner = Owner(store, start_over)
        owner.feed(50)
        owner.save()
        owner.delete_all()
    assert min(stored_parts(store_url)) > max(replaced)
    owner = Owner(store)
    assert owner.offset == 100
    owner.check()


@live
async def test_a_router_deletes_every_obsolete_part(kafka, store_url):
    topic, outputs, records = kafka.topic(), Outputs(), readings(200)

    def has_only_needed_parts():
        query = "SELECT next_offset, first_part, end_part FROM tflo_kafka_partitions"
        ((offset, first, end),) = select(store_url, query)
        return offset == 200 and first > 0 and stored_parts(store_url) == list(range(first, end))

    async with running(router_on(kafka, topic, store_url, checkpoint_every="1ms"), outputs):
        for end in range(20, 201, 20):
            kafka.send(topic, records[end - 20 : end])
            await outputs.equal(single(records[:end]))
        await until(has_only_needed_parts)


@pytest.mark.parametrize("trouble", ["outage", "takeover"])
@live
async def test_a_load_that_is_interrupted_starts_again(kafka, tmp_path, monkeypatch, trouble):
    topic, outputs, records = kafka.topic(2), Outputs(), readings(200) + closing_time(200)
    router, read_parts = router_on(kafka, topic, tmp_path / "db"), PartitionStore.read_parts
    kafka.send(topic, records[:100])
    async with running(router, outputs):
        await until(lambda: sum(not row.value["silent"] for row in outputs.by_id.values()) == 100)

    def interrupted(self, claim, first, end):
        parts = read_parts(self, claim, first, end)
        yield next(parts)
        if claim.partition == 1:
            monkeypatch.setattr(PartitionStore, "read_parts", read_parts)
            if trouble == "outage":
                raise StoreError("The connection is lost.")
            self.claim(1)
        yield from parts

    monkeypatch.setattr(PartitionStore, "read_parts", interrupted)
    kafka.send(topic, records[100:])
    async with running(router, outputs):
        await outputs.equal(single(records))
    assert PartitionStore.read_parts is read_parts
    assert outputs.count == len(outputs.by_id)
