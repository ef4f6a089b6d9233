"""The partitions that one process owns: claiming, feeding, saving and releasing them."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from typing import Any

from tflo.connect.kafka.backfill import BackfillSplit
from tflo.connect.kafka.cluster import log
from tflo.connect.kafka.errors import OffsetError
from tflo.connect.kafka.membership import GroupMember
from tflo.connect.kafka.message_batches import Batch
from tflo.connect.kafka.partition_reader import PartitionReader
from tflo.connect.kafka.partition_store import PartitionStore
from tflo.connect.kafka.positions import MessageColumns, Position, check_partitions
from tflo.connect.kafka.router_settings import RouterSettings
from tflo.connect.kafka.shard import Shard
from tflo.service.errors import OwnershipError, StoreError

_MOST_LETTER_BYTES = 1 << 22
_STORE_PAUSE = 0.5


class OwnedPartitions:
    """Does a router's work in steps. Every call blocks, so use it from one thread at a time."""

    def __init__(self, settings: RouterSettings) -> None:
        self._settings = settings
        self._shards: dict[int, Shard] = {}
        self._backfill: BackfillSplit | None = None
        self._checked_topic: tuple[str | None, int] = None, 0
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
        """Why the store, the brokers or a partition is failing, or None."""
        shards = (shard.problem for shard in list(self._shards.values()))
        return self._store_problem or self.reader.problem or next(filter(None, shards), None)

    def counters(self) -> dict[int, dict[str, Any]]:
        """The counters of each partition. Any thread may call this."""
        return {p: dict(shard.counters) for p, shard in sorted(self._shards.copy().items())}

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
            self._delete_some_parts()
            self._store_problem = None
        except StoreError as error:  # Reading waits, so that dead letters cannot pile up.
            self._fail(error)
            self._membership.poll()
            time.sleep(_STORE_PAUSE)
            return []
        runs = self.reader.read()
        quiet = () if self.reader.problem else self._shards.keys() - runs.keys()
        return list(filter(None, [self._take(p, runs.get(p)) for p in [*runs, *quiet]]))

    def _fail(self, error: StoreError) -> None:
        if not self._store_problem:
            log.warning("%s", error)
        self._store_problem = str(error)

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

    def _take(self, partition: int, run: MessageColumns | None) -> Batch | None:
        shard = self._shards[partition]
        if run is not None and not run.offsets:
            shard.move_to(run.end)
            return None
        try:
            with self._unless_taken_over(partition):
                return shard.release() if run is None else shard.take(run)
        except StoreError as error:  # Its rows may not go out, so it starts from its checkpoint.
            self._fail(error)
            self._drop(partition)
        return None

    def _follow_group(self) -> None:
        self._membership.poll()
        if self._is_fenced and self._membership.partitions - self.partitions:
            # Two processes claimed a partition. Only a new assignment can tell which owns it.
            self._membership.close()
            self._membership = GroupMember(
                self._settings.cluster, self._settings.group, self._release
            )
        self._is_fenced = False
        held = self.reader.probe(self._membership.partitions)
        self._check_topic()
        if held:
            self._claim(held)

    def _check_topic(self) -> None:
        """Raise OffsetError unless the topic has the id and the partitions that the group knows."""
        topic = self.reader.topic
        if (topic.topic_id, topic.count) == self._checked_topic or not topic.count:
            return
        topic_id, count = self._store.first_seen(topic.topic_id, topic.count)
        topic.expect_id(topic_id)
        if count != topic.count:
            raise OffsetError(
                f"The topic {self._settings.cluster.topic!r} had {count} partitions when the group "
                f"began, and now has {topic.count}. That moves keys away from their state, so "
                "start a new group."
            )
        self._checked_topic = topic.topic_id, topic.count

    def _claim(self, held: Mapping[int, range]) -> None:
        """Claim the partitions whose leaders have answered, with the offsets that they hold."""
        settings, reader = self._settings, self.reader
        check_partitions(settings.offsets, reader.topic.count)
        if settings.start is not None and self._backfill is None:
            self._backfill = BackfillSplit(
                settings.start, settings.compile, settings.partitioner, reader.topic.count
            )
        shards: dict[int, Shard] = {}
        for partition in sorted(held):
            with self._unless_taken_over(partition):
                shards[partition] = Shard(settings, self._store, partition, self._backfill)
        # Only now are they kept, so that after a refusal none is saved with the changed graph.
        starts = {p: Position(offset) for p, offset in settings.offsets.items()}
        starts |= {p: shard.position for p, shard in shards.items() if shard.position}
        reader.add({p: held[p] for p in shards}, starts, settings.cluster.starts_at_end)
        for partition, shard in shards.items():
            shard.move_to(reader.positions[partition])
        self._shards |= shards
        self.partitions = frozenset(self._shards)
        # A new state or layout is saved before any output, so that a repeat starts from it too.
        self._save_at = 0.0
        self._save_all()

    @contextlib.contextmanager
    def _unless_taken_over(self, partition: int) -> Iterator[None]:
        """Drop a partition if the store says that another process has claimed it."""
        try:
            yield
        except OwnershipError as error:
            log.warning("%s", error)
            self._is_fenced = True
            self._drop(partition)

    def _save_all(self) -> None:
        for partition in list(self._shards):
            self._save(partition)
        self._save_at, self._letter_bytes = time.monotonic() + self._settings.interval, 0
        # Commit unchanged offsets too, since the group may have refused an earlier commit.
        saved = {p: s.position.offset for p, s in self._shards.items() if s.is_saved and s.position}
        if saved and self.reader.is_connected:
            self._membership.commit(self._settings.cluster.topic_partitions(saved))

    def _save(self, partition: int) -> None:
        shard = self._shards[partition]
        if shard.is_saved or not shard.is_confirmed:
            return
        with self._unless_taken_over(partition):
            shard.save()

    def _delete_some_parts(self) -> None:
        """Delete a few obsolete rows of one partition, so that no step waits long for it."""
        for partition, shard in self._shards.items():
            if shard.checkpoints.has_obsolete_parts:
                with self._unless_taken_over(partition):
                    shard.checkpoints.delete_some()
                return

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
