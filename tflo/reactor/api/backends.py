"""Stream backends: where a `stream_accumulator` reads from."""

import json
import pkgutil
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

from tflo.reactor.api.accumulators import Accumulator, AccumulatorContext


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


# The backends import this module, so they are found by name when they are used.
_BACKENDS: dict[str, Callable[..., StreamBackend] | str] = {
    "jsonl": "tflo.reactor.api.json_lines:JsonLines",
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
