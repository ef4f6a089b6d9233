"""What a reactor saves about its sinks: the fires that they are retrying, and those refused."""

from typing import Any

from tflo.reactor.state.fires import Fire
from tflo.serialization import codec

_MOST_KEYS = 100_000
FAILED_FIRES = ""
"""Stands for a sink's name where the dead letters are failed fires, which no sink has had."""


def key_bytes(key: Any) -> bytes:
    """A key in a form that is the same before and after its fire has been saved."""
    return codec.encode_loosely(key)


class DeliveryBook:
    """Holds each sink's outbox, and knows which refused deliveries are out of date.

    A refused delivery is *open* until it is discarded, or its replay has ended. It is *overtaken*
    once the sink has taken a later fire of its key.
    """

    def __init__(self) -> None:
        self.outbox: dict[str, dict[int, bytes]] = {}
        """For each sink, the fires of its failing keys, by their positions in the fire log. A
        replayed dead letter is under its id, negated."""
        self.redeliveries = 0
        """How many dead letters have been put back in an outbox."""
        self.forced: set[int] = set()
        """The places in an outbox of the replays that go ahead even if they are overtaken, and
        the ids of such replays of failed fires."""
        self.refused: dict[str, tuple[int, str]] = {}
        """For each sink that has dead letters, how many, and the latest one's error."""
        self._open: dict[tuple[str, bytes], tuple[int, int]] = {}
        """By sink and key: how many deliveries are open, and the highest id delivered since."""

    def set_outbox(self, name: str, position: int, packed_fire: bytes | None) -> None:
        """Put a fire in a sink's outbox, or with None take it out."""
        if packed_fire is not None:
            self.outbox.setdefault(name, {})[position] = packed_fire
        elif (held := self.outbox.get(name, {}).pop(position, None)) and position < 0:
            self.forced.discard(position)
            self.close(name, key_bytes(Fire.unpacked(held, ("", "")).key))

    def redeliver(self, name: str, number: int, packed_fire: bytes, is_forced: bool) -> None:
        """Put a dead letter back in its sink's outbox."""
        self.set_outbox(name, -number, packed_fire)
        self.count(name, -1)
        self.redeliveries += 1
        if is_forced:
            self.forced.add(-number)

    def count(self, name: str, change: int, error: str | None = None) -> None:
        """Count a sink's dead letters as they come and go."""
        count, earlier = self.refused.pop(name, (0, ""))
        if count + change > 0:
            self.refused[name] = count + change, error or earlier

    def open(self, name: str, key: bytes) -> None:
        """Start to watch a key, one of whose deliveries is becoming a dead letter."""
        if (name, key) in self._open or len(self._open) < _MOST_KEYS:
            count, latest = self._open.get((name, key), (0, 0))
            self._open[name, key] = count + 1, latest

    def close(self, name: str, key: bytes) -> None:
        """The reverse of `open`."""
        count, latest = self._open.pop((name, key), (0, 0))
        if count > 1:
            self._open[name, key] = count - 1, latest

    def latest_delivered(self, name: str, fire: Fire) -> int | None:
        """The highest id delivered for a fire's key while it was watched, or None if it is not."""
        found = self._open.get((name, key_bytes(fire.key))) if self._open else None
        return found[1] if found else None

    def note_delivered(self, name: str, key: bytes, number: int) -> None:
        """Record that a sink has taken a fire of a watched key."""
        if found := self._open.get((name, key)):
            self._open[name, key] = found[0], max(found[1], number)

    def note_end(self, fire: Fire, has_failed: bool) -> None:
        """Watch the key of a failed fire, since sinks get its later fires before its replay."""
        if not (has_failed or self._open or self.forced):
            return
        key = key_bytes(fire.key)
        if has_failed:
            self.open(FAILED_FIRES, key)
        else:
            self.note_delivered(FAILED_FIRES, key, fire.id)
        if fire.only is not None:
            self.forced.discard(fire.id)
            self.close(FAILED_FIRES, key)

    def overtaker_of(self, replay: Fire) -> int | None:
        """The id of a later fire of its key that ran before a failed fire's unforced replay."""
        latest = self.latest_delivered(FAILED_FIRES, replay) or 0
        return latest if latest > replay.id and replay.id not in self.forced else None

    def clear_letters(self) -> None:
        """Forget the dead letters, all of which have been discarded."""
        self.refused.clear()
        if not any(position < 0 for held in self.outbox.values() for position in held):
            self._open.clear()

    def saved(self) -> dict[str, Any]:
        """A copy for a checkpoint."""
        return {
            "outbox": {name: dict(held) for name, held in self.outbox.items() if held},
            "refusals": [dict(self.refused), list(self._open.items()), list(self.forced)],
        }

    def restore(self, saved: dict[str, Any]) -> None:
        """The reverse of `saved`."""
        self.outbox = {name: dict(held) for name, held in saved.get("outbox", {}).items()}
        refused, watched, forced = saved.get("refusals", ((), (), ()))
        self.refused, self._open, self.forced = dict(refused), dict(watched), set(forced)


def overtaken_error(fire: Fire, latest: int) -> str:
    """Why a refused delivery is not posted again."""
    return (
        f"Fire {fire.id} of the key {fire.key!r} is out of date: the sink has since taken fire "
        f"{latest} of that key. Discard it, or replay it with force=True (or --force)."
    )
