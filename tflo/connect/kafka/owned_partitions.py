"""The partitions that one process owns: claiming, feeding, saving and releasing them."""

import contextlib
import time
from dataclasses import dataclass, field
from typing import Any

from tflo.connect.kafka.backfill import BackfillSplit
from tflo.connect.kafka.cluster import log
from tflo.connect.kafka.errors import OutageError, PartitionerError
from tflo.connect.kafka.membership import GroupMember
from tflo.connect.kafka.message_batches import Batch, DeadLetter, Feed
from tflo.connect.kafka.partition_reader import MessageColumns, PartitionReader, check_partitions
from tflo.connect.kafka.partition_store import Checkpoint, PartitionStore
from tflo.connect.kafka.router_settings import RouterSettings
from tflo.service.errors import OwnershipError, StoreError

_MOST_LETTER_BYTES = 1 << 22
_STORE_PAUSE = 0.5
_SAMPLED, _REMEMBERED = 8, 4096


@dataclass
class _Shard:
    """The graph of one partition, and how far it has got since its last checkpoint."""

    feed: Feed
    epoch: int
    first_offset: int
    next_offset: int
    split: str | None
    letters: list[DeadLetter] = field(default_factory=list)
    is_saved: bool = False
    is_confirmed: bool = True
    """Whether the sink has confirmed all of the graph's rows. Only then may it be saved."""


class OwnedPartitions:
    """Does a router's work in steps. Every call blocks, so use it from one thread at a time."""

    def __init__(self, settings: RouterSettings) -> None:
        self._settings = settings
        self._shards: dict[int, _Shard] = {}
        self._backfill: BackfillSplit | None = None
        self._seen_in: dict[Any, int] | None = {}
        self._save_at, self._letter_bytes, self._is_fenced = 0.0, 0, False
        self._store_problem: str | None = None
        self.partitions: frozenset[int] = frozenset()
        settings.compile().snapshot()  # A graph that cannot be saved must not disturb the group.
        with contextlib.ExitStack() as stack:
            self._store = PartitionStore(settings.store, settings.group, settings.cluster.topic)
            stack.callback(self._store.close)
            self.reader = PartitionReader(settings.cluster, settings.group, settings.skip_removed)
            stack.callback(self.reader.close)
            self._membership = GroupMember(settings.cluster, settings.group, self._release)
            self._open = stack.pop_all()

    @property
    def problem(self) -> str | None:
        """Why the store or the brokers are failing, or None."""
        return self._store_problem or self.reader.problem

    @property
    def is_settled(self) -> bool:
        """Whether this process is in the group, and has restored every partition it was given."""
        return self._membership.has_joined and self.partitions == self._membership.partitions

    def step(self, confirmed: list[Batch]) -> list[Batch]:
        """Confirm the batches of the last step, save if that is due, and return the next ones."""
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
            self._membership.poll()
            time.sleep(_STORE_PAUSE)
            return []
        return [self._take(*pair) for pair in self.reader.read().items()]

    def confirm(self, batches: list[Batch]) -> None:
        """Record that the sink has taken these batches, and empty the list."""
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
        self._check_keys(batch)
        return batch

    def _check_keys(self, batch: Batch) -> None:
        """Sample the keys, to notice a producer that does not keep each key in one partition."""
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
        self._membership.poll()
        if self._is_fenced and self._membership.partitions - self.partitions:
            # Two processes claimed a partition. Only a new assignment can tell which owns it.
            self._membership.close()
            self._membership = GroupMember(
                self._settings.cluster, self._settings.group, self._release
            )
        self._is_fenced = False
        if (new := self._membership.partitions - self.partitions) and not self.reader.problem:
            self._claim(sorted(new))

    def _claim(self, partitions: list[int]) -> None:
        settings, reader = self._settings, self.reader
        reader.probe()
        check_partitions(settings.offsets, reader.count)
        if settings.start is not None and self._backfill is None:
            self._backfill = BackfillSplit(
                settings.start, settings.compile, settings.partitioner, reader.count
            )
        claims = {partition: self._claimed(partition) for partition in partitions}
        saved = {p: c.next_offset for p, (_, c) in claims.items() if c.next_offset is not None}
        reader.add(partitions, settings.offsets | saved)
        for partition, (epoch, checkpoint) in claims.items():
            offset = reader.offsets[partition]
            first = offset if checkpoint.first_offset is None else checkpoint.first_offset
            feed = self._restore(partition, checkpoint.snapshot)
            split = self._backfill.split if self._backfill else checkpoint.split
            shard = self._shards[partition] = _Shard(feed, epoch, first, offset, split)
            shard.is_saved = offset == checkpoint.next_offset and checkpoint.snapshot is not None
        self.partitions = frozenset(self._shards)
        # A new partition's start is saved before any output, so that a repeat starts there too.
        self._save_at = 0.0
        self._save_all()

    def _claimed(self, partition: int) -> tuple[int, Checkpoint]:
        """Claim a partition in the store, and check its checkpoint against the backfill."""
        epoch, saved = self._store.claim(partition)
        if self._backfill and saved.first_offset == saved.next_offset:
            # No message has been read yet, so a wrong `start` can still be corrected.
            offset = self._settings.offsets.get(partition, saved.next_offset)
            return epoch, Checkpoint(offset, offset, None, None)
        if self._backfill and saved.split != self._backfill.split:
            origin = f"a backfill split by {saved.split}" if saved.split else "no backfill"
            raise PartitionerError(
                f"Partition {partition} has gone on from {origin}, not from one split by "
                f"{self._backfill.split}. Leave out start to go on, or use a new group."
            )
        return epoch, saved

    def _restore(self, partition: int, snapshot: bytes | None) -> Feed:
        graph = (
            self._backfill.graph(partition, snapshot)
            if self._backfill
            else self._settings.compile()
        )
        if snapshot and not self._backfill:
            graph.restore(snapshot)
        return Feed(graph, self._settings.cluster.topic, self._settings.decoder)

    def _save_all(self) -> None:
        for partition in list(self._shards):
            self._save(partition)
        self._save_at, self._letter_bytes = time.monotonic() + self._settings.interval, 0
        # Commit unchanged offsets too, since the group may have refused an earlier commit.
        saved = {p: shard.next_offset for p, shard in self._shards.items() if shard.is_saved}
        if saved and not self.reader.problem:
            self._membership.commit(self.reader.topic_partitions(saved))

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
                log.warning("The next owner of partition %d will repeat rows: %s", partition, error)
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
                self._membership.close()
