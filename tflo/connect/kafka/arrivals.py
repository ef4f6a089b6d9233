"""When a partition's messages arrived, so that a repeat rejects the same ones as too far ahead.

A message's own timestamp cannot serve, since by default it comes from the producer's clock, which
is the one in doubt. So the time of arrival is this process's. A message that was well within the
limit is so at any later time too. The arrival of any other is saved before its batch goes out, and
so is that of each message that is read while some are held.
"""

from tflo.serialization import codec


class Arrivals:
    """The saved arrivals of the messages since a checkpoint."""

    def __init__(self, saved: bytes | None) -> None:
        self._spans: list[list[int]] = list(codec.unpack(saved)) if saved else []
        """A first offset, an end offset and a time. Where spans overlap, the earlier one counts."""

    def times(self, offsets: list[int], now: int) -> int | list[int]:
        """The arrival of each of these messages, or just `now` if none has been saved."""
        spans = [span for span in self._spans if span[0] <= offsets[-1] and offsets[0] < span[1]]
        if not spans:
            return now
        return [next((t for first, end, t in spans if first <= n < end), now) for n in offsets]

    def add(self, offsets: list[int], now: int) -> None:
        """Record the arrival of those of these messages that have none yet."""
        self._spans.append([offsets[0], offsets[-1] + 1, now])

    def saved(self, next_offset: int | None = None) -> bytes | None:
        """The arrivals for the store, without those before the offset of a checkpoint."""
        spans = [span for span in self._spans if span[1] > (next_offset or 0)]
        return codec.pack(spans) if spans else None
