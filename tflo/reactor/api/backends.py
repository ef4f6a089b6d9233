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
    The file stays open, so that one that is rotated away can be read to its end.
    """

    def __init__(self, topic: str | os.PathLike[str], group: str, interval: float = 0.05) -> None:
        self._path, self._interval = Path(topic), interval
        self._offset, self._head = 0, b""
        self._text: io.TextIOWrapper | None = None
        self._reading: asyncio.Future[list[Message]] | None = None

    async def open(self, position: Any) -> None:
        """Start from a position. The file need not exist yet."""
        self._offset, self._head = position or (0, b"")

    async def read(self) -> list[Message]:
        """The lines that have been completed, other than blank ones."""
        while True:
            self._reading = asyncio.get_running_loop().run_in_executor(None, self._read)
            if messages := await asyncio.shield(self._reading):
                return messages
            await asyncio.sleep(self._interval)

    def _read(self) -> list[Message]:
        if self._text is None:
            if self._offset == 0 and not self._path.exists():
                return []
            # Latin-1 has a character for each byte, and text knows all three kinds of line end.
            self._text = io.TextIOWrapper(io.FileIO(self._path), "latin-1", newline="")
        # This is asked before the read, which then has all that the writer left in the file.
        is_left, before = self._has_writer_left(self._text), (self._offset, self._head)
        messages = self._read_lines(self._text)
        if is_left and (self._offset, self._head) == before:
            self._close_file()
        return messages

    def _has_writer_left(self, text: io.TextIOWrapper) -> bool:
        """Whether the open file has been deleted, or another at its path has been written to."""
        own = os.fstat(text.fileno())
        try:
            named = self._path.stat()
        except FileNotFoundError:
            return own.st_nlink == 0
        return named.st_size > 0 and not os.path.samestat(own, named)

    def _read_lines(self, text: io.TextIOWrapper) -> list[Message]:
        # The file may change at any moment. So its start is checked after the lines have been
        # read, and the new positions hash those lines rather than what the file has by now.
        text.seek(self._offset)
        lines = list(_complete_lines(text))
        text.seek(0)
        start = text.read(min(self._offset, _HEAD_SIZE)).encode("latin-1")
        is_shorter = os.fstat(text.fileno()).st_size < self._offset
        if self._offset and (is_shorter or _digest(start) != self._head):
            self._offset = 0  # The file has been replaced, so all of it is new.
            return self._read_lines(text)
        messages = []
        for line, size in lines:
            if self._offset < _HEAD_SIZE:
                start += line
                self._head = _digest(start)
            self._offset += size
            if line.strip():
                messages.append(Message(line, (self._offset, self._head)))
        return messages

    def _close_file(self) -> None:
        if self._text:
            self._text.close()
        self._text = None

    async def commit(self, position: Any) -> None:
        """A file keeps no position of its own."""

    async def close(self) -> None:
        """Close the file, once a read that is under way has ended."""
        if self._reading:
            await asyncio.wait([self._reading])
        self._close_file()


def _complete_lines(text: io.TextIOWrapper) -> Iterator[tuple[bytes, int]]:
    """The next batch of lines, with their sizes. Of one that is too long, the start is kept."""
    total = 0
    while total < _READ_SIZE and (line := text.readline(LONGEST_LINE).encode("latin-1")):
        rest, size = line, len(line)
        while len(rest) == LONGEST_LINE and not rest.endswith(_LINE_ENDS):
            rest = text.readline(LONGEST_LINE).encode("latin-1")
            line, size = line[:1000] + b"... (over 16 MiB)", size + len(rest)
        if not rest.endswith(_LINE_ENDS) and not _is_whole_object(line):
            return
        total += size
        yield line, size


def _is_whole_object(line: bytes) -> bool:
    """Whether a line with no newline yet is complete anyway, as the last of a saved file may be."""
    try:
        return line.rstrip().endswith(b"}") and isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def _digest(start: bytes) -> bytes:
    return hashlib.sha256(start[:_HEAD_SIZE]).digest()[:8]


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
