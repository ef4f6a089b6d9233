"""The partitions that one process owns: claiming, feeding, saving and releasing them."""

import contextlib
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tflo.connect.kafka.backfill import BackfillSplit
from tflo.connect.kafka.cluster import log
from tflo.connect.kafka.errors import OutageError, PartitionerError
from tflo.connect.kafka.membership import Membership
from tflo.connect.kafka.message_batches import Batch, DeadLetter, Feed
from tflo.connect.kafka.partition_reader import MessageColumns, PartitionReader, check_partitions
from tflo.connect.kafka.partition_store import Checkpoint, PartitionStore
from tflo.service.errors import OwnershipError, StoreError

if TYPE_CHECKING:
    from tflo.connect.kafka.router import Job

_MOST_LETTER_BYTES = 1 << 22
_STORE_PAUSE = 0.5
_SAMPLED, _REMEMBERED = 8, 4096


@dataclass
class _Shard:
    feed: Feed
    epoch: int
    first_offset: int
    next_offset: int
    split: str | None
    letters: list[DeadLetter] = field(default_factory=list)
    is_saved: bool = False
    is_confirmed: bool = True
    """Whether every row that its graph has given is confirmed. Only then may it be saved."""


class OwnedPartitions:
    """Every call blocks; use it from one thread at a time."""

    def __init__(self, job: "Job") -> None:
        self._job = job
        self._shards: dict[int, _Shard] = {}
        self._seed: BackfillSplit | None = None
        self._seen_in: dict[Any, int] | None = {}
        self._save_at, self._letter_bytes, self._is_fenced = 0.0, 0, False
        self._store_problem: str | None = None
        self.partitions: frozenset[int] = frozenset()
        job.compile().snapshot()  # A graph that cannot be saved must not disturb the group.
        with contextlib.ExitStack() as stack:
            self._store = PartitionStore(job.store, job.group, job.cluster.topic)
            stack.callback(self._store.close)
            self.reader = PartitionReader(job.cluster, job.group, job.skip_removed)
            stack.callback(self.reader.close)
            self._members = Membership(job.cluster, job.group, self._release)
            self._open = stack.pop_all()

    @property
    def problem(self) -> str | None:
        """What is failing, if anything is."""
        return self._store_problem or self.reader.problem

    @property
    def is_settled(self) -> bool:
        """Whether it is in the group, and has restored all that it was given."""
        return self._members.has_joined and self.partitions == self._members.partitions

    def step(self, confirmed: list[Batch]) -> list[Batch]:
        """Take note of the batches of the last step, and give the next."""
        self.confirm(confirmed)
        try:
            if time.monotonic() >= self._save_at or self._letter_bytes > _MOST_LETTER_BYTES:
                self._save_all()
            self._follow_group()
            self._store_problem = None
        except OutageError as error:
            self.reader.fail(error)
        except StoreError as error:  # Reading waits, so that dead letters cannot pile up.
            if not self._store_problem:
                log.warning("%s", error)
            self._store_problem = str(error)
            self._members.poll()
            time.sleep(_STORE_PAUSE)
            return []
        return [self._take(*pair) for pair in self.reader.read().items()]

    def confirm(self, batches: list[Batch]) -> None:
        """Empty a list of batches that the sink has taken."""
        while batches:
            batch = batches.pop()
            shard, letters = self._shards[batch.partition], batch.dead_letters
            shard.is_confirmed = True
            shard.letters += letters
            self._letter_bytes += sum(
                len(one.key or b"") + len(one.payload or b"") + len(one.error) for one in letters
            )

    def _take(self, partition: int, run: MessageColumns) -> Batch:
        shard = self._shards[partition]
        shard.is_confirmed = shard.is_saved = False
        batch = shard.feed.take(partition, run)
        shard.next_offset = run.offsets[-1] + 1
        self._sample(batch)
        return batch

    def _sample(self, batch: Batch) -> None:
        """Notice a producer that does not keep each key in one partition."""
        if self._seen_in is None:
            return
        if len(self._seen_in) > _REMEMBERED:
            self._seen_in.clear()
        for key, _, _ in batch.rows[:_SAMPLED]:
            other = self._seen_in.setdefault(key, batch.partition)
            if key is not None and other != batch.partition:
                log.error(
                    "A key is in both partition %d and %d of %r, and neither sees all its records. "
                    "Produce each message with the graph's key as its key.",
                    *(other, batch.partition, batch.topic),
                )
                self._seen_in = None
                return

    def _follow_group(self) -> None:
        self._members.poll()
        if self._is_fenced and self._members.partitions - self.partitions:
            # Only a new assignment can tell which of the two that claimed it is its owner.
            self._members.close()
            self._members = Membership(self._job.cluster, self._job.group, self._release)
        self._is_fenced = False
        if (new := self._members.partitions - self.partitions) and not self.reader.problem:
            self._claim(sorted(new))

    def _claim(self, partitions: list[int]) -> None:
        job, reader = self._job, self.reader
        reader.probe()
        check_partitions(job.offsets, reader.count)
        if job.start is not None and self._seed is None:
            self._seed = BackfillSplit(job.start, job.compile, job.partitioner, reader.count)
        claims = {partition: self._claimed(partition) for partition in partitions}
        saved = {p: c.next_offset for p, (_, c) in claims.items() if c.next_offset is not None}
        reader.add(partitions, job.offsets | saved)
        for partition, (epoch, checkpoint) in claims.items():
            offset = reader.offsets[partition]
            first = offset if checkpoint.first_offset is None else checkpoint.first_offset
            feed = self._restore(partition, checkpoint.snapshot)
            split = self._seed.split if self._seed else checkpoint.split
            shard = self._shards[partition] = _Shard(feed, epoch, first, offset, split)
            shard.is_saved = offset == checkpoint.next_offset and checkpoint.snapshot is not None
        self.partitions = frozenset(self._shards)
        # A new partition's start is saved before any output, so that a repeat starts there too.
        self._save_at = 0.0
        self._save_all()

    def _claimed(self, partition: int) -> tuple[int, Checkpoint]:
        epoch, saved = self._store.claim(partition)
        if self._seed and saved.first_offset == saved.next_offset:
            # It has got nowhere yet, so a start that was wrong can still be put right.
            offset = self._job.offsets.get(partition, saved.next_offset)
            return epoch, Checkpoint(offset, offset, None, None)
        if self._seed and saved.split != self._seed.split:
            origin = f"a backfill split by {saved.split}" if saved.split else "no backfill"
            raise PartitionerError(
                f"Partition {partition} has gone on from {origin}, not from one split by "
                f"{self._seed.split}. Leave out start to go on, or use a new group."
            )
        return epoch, saved

    def _restore(self, partition: int, snapshot: bytes | None) -> Feed:
        graph = self._seed.graph(partition, snapshot) if self._seed else self._job.compile()
        if snapshot and not self._seed:
            graph.restore(snapshot)
        return Feed(graph, self._job.cluster.topic, self._job.decoder)

    def _save_all(self) -> None:
        for partition in list(self._shards):
            self._save(partition)
        self._save_at, self._letter_bytes = time.monotonic() + self._job.interval, 0
        # Unchanged ones too: a commit may have been refused, and a former owner makes none.
        saved = {p: shard.next_offset for p, shard in self._shards.items() if shard.is_saved}
        if saved and not self.reader.problem:
            self._members.commit(self.reader.places(saved))

    def _save(self, partition: int) -> None:
        shard = self._shards[partition]
        if shard.is_saved or not shard.is_confirmed:
            return
        state = Checkpoint(
            shard.first_offset, shard.next_offset, shard.split, shard.feed.snapshot()
        )
        try:
            self._store.save(partition, shard.epoch, state, shard.letters)
        except OwnershipError as error:
            log.warning("%s", error)
            self._is_fenced = True
            self._drop(partition)
        else:
            shard.is_saved, shard.letters = True, []

    def _release(self, partition: int) -> None:
        if partition in self._shards:
            try:
                self._save(partition)
            except StoreError as error:
                log.warning("The next owner of partition %d repeats some: %s", partition, error)
            self._drop(partition)

    def _drop(self, partition: int) -> None:
        self._shards.pop(partition, None)
        self.reader.remove(partition)
        self.partitions = frozenset(self._shards)

    def close(self) -> None:
        """Save what is confirmed, and leave the group."""
        with self._open:
            try:
                self._save_all()
            finally:
                self._shards.clear()
                self.partitions = frozenset()
                self._members.close()
