"""Feeds a shard's messages, and holds those that are a little ahead of the wall clock.

A repeat must release each at the same place, since the rows keep their ids. That place depends only
on the messages and their saved arrivals, or else on a release that was checkpointed beforehand.
"""

import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tflo.connect.kafka.message_batches import Batch, Decoder, Feed
from tflo.connect.kafka.positions import MessageColumns
from tflo.errors import FutureTimeError
from tflo.runner.early_messages import LEEWAY, MOST_HELD, EarlyMessages, needs_holding

if TYPE_CHECKING:
    from tflo.graph import Graph

_Message = tuple[int, bytes | None, Any]
"""An offset, a key and a payload."""


class HoldingFeed(Feed):
    """A held message's rows have the ids of its own offset. `saved` is a result of `saved()`."""

    def __init__(
        self,
        graph: "Graph",
        topic: str,
        decoder: Decoder,
        generation: int,
        max_future: int | None,
        saved: Mapping[str, Any] | None,
    ) -> None:
        super().__init__(graph, topic, decoder, generation, max_future)
        self.holds = needs_holding(self.runner)
        self.held = EarlyMessages(self.runner, saved["held"] if saved else ())
        self.release_at: int | None = saved["release_at"] if saved else None
        """The next `take_in_order` starts with the messages that were due at this time."""

    def saved(self) -> dict[str, Any] | None:
        """The state as plain data, for a checkpoint's cursor."""
        return {"held": self.held.saved(), "release_at": self.release_at} if self.held else None

    def take_in_order(self, partition: int, run: MessageColumns, arrival: int | list[int]) -> Batch:
        """Like `take`, with each held message fed before the first that is no earlier."""
        if isinstance(arrival, int) and not self.held:
            return self.take(partition, run, arrival, self._limit(arrival))
        due = [] if self.release_at is None else self.held.pop_due(self.release_at)
        batch, self.release_at = Batch(self._topic, partition, _id_suffix=self._id_suffix), None
        if due:
            batch.extend(self.take(partition, _columns(due)))
        arrivals = [arrival] * len(run.offsets) if isinstance(arrival, int) else arrival
        pairs = zip(arrivals, zip(run.offsets, run.keys, run.payloads, strict=True), strict=True)
        for now, group in itertools.groupby(pairs, key=lambda pair: pair[0]):
            merged: list[_Message] = []
            for _, message in group:
                merged += (*self._held_before(message[2], now), message)
            batch.extend(self.take(partition, _columns(merged), now, self._limit(now)))
        return batch

    def _limit(self, now: int) -> int:
        return now + LEEWAY if self.holds else self.runner.horizon(now)

    def _held_before(self, payload: bytes | None, now: int) -> list[_Message]:
        if not self.held:
            return []
        try:
            record = self._decode_any(payload)
        except Exception:  # Feeding it makes the dead letter.
            return []
        # A message that is itself early is no backlog, so nothing earlier waits behind it.
        is_early = self._limit(now) < self.held.time_of(record) <= self.runner.horizon(now)
        return (
            self.held.pop_due(now) if is_early else self.held.pop_before(record, self._limit(now))
        )

    def _hold(self, error: FutureTimeError, message: _Message, now: int) -> bool:
        if error.nanoseconds > self.runner.horizon(now):
            return False
        if len(self.held) >= MOST_HELD:
            error.args = (f"{MOST_HELD:,} messages are waiting for their time already.",)
            return False
        self.held.hold(message, error.nanoseconds)
        return True


def _columns(messages: list[_Message]) -> MessageColumns:
    offsets, keys, payloads = zip(*messages, strict=True) if messages else ((), (), ())
    return MessageColumns(list(offsets), list(keys), list(payloads))
