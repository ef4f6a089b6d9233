"""The graph of one claimed partition: restoring, feeding, repairing and saving it."""

import functools
import logging
import time
from typing import TYPE_CHECKING, Any

from tflo.connect.kafka.arrivals import Arrivals
from tflo.connect.kafka.backfill import BackfillSplit, PartitionRouter
from tflo.connect.kafka.cluster import log
from tflo.connect.kafka.errors import PartitionerError
from tflo.connect.kafka.generations import generation_after, packed_layout
from tflo.connect.kafka.holding_feed import HoldingFeed
from tflo.connect.kafka.key_claims import KeyClaims, KeyRecorder
from tflo.connect.kafka.message_batches import Batch, DeadLetter
from tflo.connect.kafka.partition_checkpoints import PartitionCheckpoints
from tflo.connect.kafka.partition_store import Checkpoint, PartitionStore
from tflo.connect.kafka.positions import MessageColumns, Position
from tflo.connect.kafka.router_settings import RouterSettings
from tflo.errors import SnapshotError
from tflo.runner.checkpoints import resume
from tflo.runner.row_layout import RowLayout
from tflo.serialization import codec
from tflo.service import wall_clock

if TYPE_CHECKING:
    from tflo.graph import Graph
    from tflo.runner.repair import Repair

_QUIET_SECONDS = 2.0
"""A partition that has given no message for so long is taken to have no backlog."""


class Shard:
    """Making one claims a partition, and restores its saved state or its share of a backfill."""

    def __init__(
        self,
        settings: RouterSettings,
        store: PartitionStore,
        partition: int,
        backfill: BackfillSplit | None,
    ) -> None:
        self._settings, self._store, self._partition = settings, store, partition
        self._where = f"partition {partition} of {settings.cluster.topic!r}"
        self.checkpoints = checkpoints = PartitionCheckpoints(store, partition)
        progress = self._progress_from(backfill)
        router = PartitionRouter(backfill, partition) if backfill else None
        recorder = KeyRecorder(router) if settings.is_keyed else None
        graph = settings.compile(router=recorder) if recorder else settings.compile()
        head = checkpoints.take_head()
        is_same, cursor = self._resume(graph, head, backfill is not None)
        if router:
            router.is_live = True
        layout, limit = RowLayout(graph), settings.max_future
        generation = generation_after(checkpoints.last, layout, limit, is_same, self._where)
        self._progress = progress._replace(
            generation=generation, layout=packed_layout(layout, limit)
        )
        topic, self._last_read = settings.cluster.topic, time.monotonic()
        self._feed = HoldingFeed(graph, topic, settings.decoder, generation, limit, cursor)
        self._arrivals = Arrivals(progress.arrivals)
        self._keys = KeyClaims(store, checkpoints.claim, recorder) if recorder else None
        # Until a message has been read, a backfill may still be split in another way.
        if self._keys and progress.first_offset != progress.next_offset:
            self._keys.claim_new()
        self.letters: list[DeadLetter] = []
        self.counters = self._count()
        """The runner's, as of the last batch. Unlike the runner, any thread may read them."""
        self.is_saved = bool(head) and is_same and self._progress == checkpoints.last
        self.is_confirmed = True
        """Whether the sink has confirmed all of the graph's rows. Only then may it be saved."""

    def _progress_from(self, backfill: BackfillSplit | None) -> Checkpoint:
        """The progress to go on from, which is checked against the backfill."""
        saved = self.checkpoints.last
        if backfill and saved.first_offset == saved.next_offset:
            # No message has been read yet, so a wrong `start` can still be corrected.
            self.checkpoints.start_over()
            offset = self._settings.offsets.get(self._partition, saved.next_offset)
            return Checkpoint(offset, offset, backfill.split, arrivals=saved.arrivals)
        if backfill and saved.split != backfill.split:
            origin = f"a backfill split by {saved.split}" if saved.split else "no backfill"
            raise PartitionerError(
                f"Partition {self._partition} has gone on from {origin}, not from one split by "
                f"{backfill.split}. Leave out start to go on, or use a new group."
            )
        return saved

    def _resume(self, graph: "Graph", head: bytes | None, has_backfill: bool) -> tuple[bool, Any]:
        """Restore a graph. Returns whether it needed no migration, and its checkpoint's cursor."""
        snapshots = [head] if head else self._settings.start if has_backfill else None
        if not snapshots:
            return True, None
        origin = f"the checkpoint of {self._where}" if head else f"start, for {self._where}"
        try:
            resumed = resume(
                graph,
                snapshots,
                accept_fresh=self._settings.accept_fresh,
                option="accept_fresh=True",
                read_parts=self.checkpoints.read_parts if head else None,
            )
        except SnapshotError as error:
            error.add_note(f"The snapshot is {origin}.")
            raise
        if not resumed.is_same:
            level = logging.WARNING if "fresh" in resumed.outputs.values() else logging.INFO
            outputs = ", ".join(f"{name!r} is {change}" for name, change in resumed.outputs.items())
            log.log(level, "Migrated %s to a changed graph: %s.", origin, outputs)
        return resumed.is_same, resumed.cursors[0] if head else None

    def _count(self) -> dict[str, Any]:
        feed = self._feed
        return feed.runner.counters() | ({"held": len(feed.held)} if feed.holds else {})

    @property
    def position(self) -> Position | None:
        """Where reading goes on, or None for a partition that is new to the group."""
        offset, saved = self._progress.next_offset, self._progress.position
        if offset is None:
            return None
        # A process of an earlier schema version moves the offset and leaves the mark behind.
        position = Position.of(codec.unpack(saved) if saved else offset)
        return position if position.offset == offset else Position(offset)

    def move_to(self, position: Position) -> None:
        """Record where reading goes on."""
        first = self._progress.first_offset
        self.is_saved &= position == self.position
        self._progress = self._progress._replace(
            first_offset=position.offset if first is None else first,
            next_offset=position.offset,
            position=codec.pack(position.saved()),
        )

    def take(self, run: MessageColumns) -> Batch:
        """Feed some messages, and store what must be durable before their rows go out."""
        now, rejected = wall_clock.now(), self._feed.too_far_ahead
        was_holding, self._last_read = bool(self._feed.held), time.monotonic()
        batch = self._feed_run(run, self._arrivals.times(run.offsets, now))
        self.move_to(run.end)
        is_holding = was_holding or self._feed.held
        # Near the limit, a next owner whose clock is behind this one's could decide otherwise.
        if is_holding or self._feed.too_far_ahead > rejected or self._is_ahead_by(0.5):
            self._arrivals.add(run.offsets, now)
            self._store.save_arrivals(self.checkpoints.claim, self._arrivals.saved())
        return batch

    def _feed_run(self, run: MessageColumns, arrival: int | list[int]) -> Batch:
        self.is_confirmed = self.is_saved = False
        batch = self._feed.take_in_order(self._partition, run, arrival)
        self.counters = self._count()
        if self._keys:
            self._keys.claim_new()
        return batch

    def release(self) -> Batch | None:
        """In a quiet partition, feed the held messages whose time has passed."""
        now, feed = wall_clock.now(), self._feed
        if feed.release_at is None:
            is_quiet = time.monotonic() - self._last_read >= _QUIET_SECONDS
            is_repeating = self._arrivals.saved(self._progress.next_offset)
            if not (is_quiet and feed.held.is_due(now)) or is_repeating:
                return None
            feed.release_at = now
        self.save()
        return self._feed_run(MessageColumns(), now)

    def _is_ahead_by(self, share: float) -> bool:
        """Whether the watermark was ahead of the wall clock by this share of `max_future`."""
        limit = self._feed.runner.max_future
        return limit is not None and -1e9 * self.counters.get("watermark_lag", 0) > share * limit

    @property
    def problem(self) -> str | None:
        """Why the partition takes no message with a right time, or None."""
        if not self._is_ahead_by(2):
            return None
        return (
            f"The watermark of {self._where} is far ahead of the wall clock, so messages with the "
            "right time are late. Call the router's repair()."
        )

    def repair(self) -> "Repair":
        """Bring the watermark back, and save that. The shard must not be fed afterwards."""
        outcome = self._feed.runner.repair(wall_clock.now())
        if outcome.repaired:  # Messages that are read again now give other rows.
            self._progress = self._progress._replace(generation=self._progress.generation + 1)
            self.save()
        return outcome

    def save(self) -> None:
        """Store the state, the position and the dead letters."""
        runner, arrivals = self._feed.runner, self._arrivals.saved(self._progress.next_offset)
        self._progress = self._progress._replace(arrivals=arrivals)
        write = functools.partial(runner.checkpoint, cursor=self._feed.saved())
        self.checkpoints.save(write, self._progress, self.letters)
        self.is_saved, self.letters, self._arrivals = True, [], Arrivals(arrivals)
        if self._keys:
            self._keys.release_expired(runner.graph, self.counters["keys"], self._settings.compile)
