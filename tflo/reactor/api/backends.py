"""Stream backends: where a `stream_accumulator` reads from."""

import asyncio
import hashlib
import io
import json
import os
import pkgutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

from tflo.reactor.api.accumulators import Accumulator, AccumulatorContext

LONGEST_LINE = 1 << 24
_READ_SIZE = 1 << 18
_HEAD_SIZE = 256
_LINE_ENDS = (b"\n", b"\r")


class Message(NamedTuple):
    """One message of a stream."""

    payload: Any
    """Bytes and text are decoded. Anything else is the event itself."""
    position: Any
    """Where reading goes on after this message. It can be any msgpack value."""


class StreamBackend(Protocol):
    """A stream that can be read from a saved position.

    If a method raises, the backend is closed, and a new one is opened after a back-off.
    """

    async def open(self, position: Any) -> None:
        """Connect, to read on from a message's position, or from the start for None."""

    async def read(self) -> list[Message]:
        """The next messages. It waits until there is at least one."""

    async def commit(self, position: Any) -> None:
        """Acknowledge the messages up to a position, which the reactors have made durable."""

    async def close(self) -> None:
        """Disconnect."""


@runtime_checkable
class Partitioned(Protocol):
    """A backend whose messages may come in another order when they are read again."""

    def earliest(self, *positions: Any) -> Any:
        """Where to read from so that a reader at any of these positions misses nothing."""

    def latest(self, *positions: Any) -> Any:
        """The position of a reader that has all the messages up to each of these."""


class JsonLines:
    """Follows a file that is appended to. A line counts once it is known to be complete.

    A position is an offset and a hash of the file's start, by which another file is recognised.
    """

    def __init__(self, topic: str | os.PathLike[str], group: str, interval: float = 0.05) -> None:
        self._path, self._interval = Path(topic), interval
        self._offset, self._head = 0, b""

    async def open(self, position: Any) -> None:
        """Start from a position. The file need not exist yet."""
        self._offset, self._head = position or (0, b"")

    async def read(self) -> list[Message]:
        """The lines that have been completed, other than blank ones."""
        while True:
            if messages := await asyncio.to_thread(self._read):
                return messages
            await asyncio.sleep(self._interval)

    def _read(self) -> list[Message]:
        if self._offset == 0 and not self._path.exists():
            return []
        with self._path.open("rb") as file:
            start = file.read(_HEAD_SIZE)
            is_shorter = os.fstat(file.fileno()).st_size < self._offset
            if self._offset and (is_shorter or _digest(start, self._offset) != self._head):
                self._offset = 0  # The file has been replaced, so all of it is new.
            file.seek(self._offset)
            messages, limit = [], self._offset + _READ_SIZE
            # Latin-1 has a character for each byte, and text knows all three kinds of line end.
            with io.TextIOWrapper(file, "latin-1", newline="") as text:
                for line, size in _complete_lines(text):
                    self._offset += size
                    self._head = _digest(start, self._offset)
                    if line.strip():
                        messages.append(Message(line, (self._offset, self._head)))
                    if self._offset >= limit:
                        break
            return messages

    async def commit(self, position: Any) -> None:
        """A file keeps no position of its own."""

    async def close(self) -> None:
        """The file is open only during a read."""


def _complete_lines(text: io.TextIOWrapper) -> Iterator[tuple[bytes, int]]:
    """Each line and its size. Of one that is too long, only the start is kept."""
    while line := text.readline(LONGEST_LINE).encode("latin-1"):
        rest, size = line, len(line)
        while len(rest) == LONGEST_LINE and not rest.endswith(_LINE_ENDS):
            rest = text.readline(LONGEST_LINE).encode("latin-1")
            line, size = line[:1000] + b"... (over 16 MiB)", size + len(rest)
        if not rest.endswith(_LINE_ENDS) and not _is_whole_object(line):
            return
        yield line, size


def _is_whole_object(line: bytes) -> bool:
    """Whether a line with no newline yet is complete anyway, as the last of a saved file may be."""
    try:
        return line.rstrip().endswith(b"}") and isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def _digest(start: bytes, offset: int) -> bytes:
    return hashlib.sha256(start[:offset]).digest()[:8]


# The connectors are a layer above this one, so they are found by name when they are used.
_BACKENDS: dict[str, Callable[..., StreamBackend] | str] = {
    "jsonl": JsonLines,
    "kafka": "tflo.connect.kafka.topic_backend:KafkaBackend",
    "amqp": "tflo.connect.amqp.queue_backend:QueueStream",
}


def register_backend(name: str, factory: Callable[..., StreamBackend]) -> None:
    """Let `stream_accumulator(type=name)` call `factory(topic=, group=, **options)`."""
    _BACKENDS[name] = factory


class StreamAccumulator(Accumulator):
    """Reads its events from a backend. The position is saved with the state that they led to."""

    kind = "stream"
    type: ClassVar[str]
    options: ClassVar[dict[str, Any]]
    state: Any = None

    def backend(self) -> StreamBackend:
        """A new backend, which is not open yet."""
        if self.type not in _BACKENDS:
            raise ValueError(
                f"The accumulator {self.name!r} needs a stream of the type {self.type!r}, but "
                f"there are only {sorted(_BACKENDS)}. Add one with register_backend."
            )
        known = _BACKENDS[self.type]
        factory: Callable[..., StreamBackend]
        factory = pkgutil.resolve_name(known) if isinstance(known, str) else known
        return factory(**self.options)

    def decode(self, payload: bytes | str) -> Any:
        """A message's event. If this raises, the message becomes a dead letter."""
        return json.loads(payload)

    def new_state(self) -> Any:
        """The state at a first start."""
        return None

    async def init(self, context: AccumulatorContext) -> None:
        self.state = self.new_state() if context.checkpoint is None else context.checkpoint

    def checkpoint(self) -> Any:
        return self.state
