"""Fires and dead letters, as users see them and as they are saved."""

from collections.abc import Generator, Hashable
from dataclasses import dataclass, field
from typing import Any

from tflo.reactor import encoding, errors
from tflo.reactor.dag.graph_results import GraphResult
from tflo.reactor.errors import GraphError
from tflo.rows import Row
from tflo.serialization import codec

Origin = tuple[str, str]
"""A reactor's name, and the random text that tells it from every other reactor in any store."""


class Fire:
    """One run of a reactor's graphs. If it is repeated after a crash, it has the same id."""

    __slots__ = (
        "attempts",
        "duration",
        "id",
        "inputs",
        "needs",
        "only",
        "origin",
        "outcomes",
        "overtaken_by",
        "reactor_key",
        "time",
    )

    def __init__(self, number: int, key: Any, inputs: dict[str, Any], needs: int) -> None:
        self.id = number
        self.reactor_key = key
        self.inputs = inputs
        self.needs = needs
        """How many entries of the journal must be durable before the fire runs."""
        self.only: list[str] | None = None
        """For a replay, the graphs that had failed."""
        self.overtaken_by: int | None = None
        """For a replay, the id of a later fire of its key that is before it in the fire log."""
        self.origin: Origin
        self.outcomes: dict[str, Any]
        self.attempts: int
        self.duration: float
        """In seconds, with any retries."""
        self.time: float
        """When it ended, in seconds since the epoch."""

    @property
    def reactor(self) -> str:
        """The name of the reactor that fired."""
        return self.origin[0]

    @property
    def idempotency_key(self) -> str:
        """Text that is the same whenever this fire is repeated, and that no other fire has."""
        return f"{self.origin[1]}-{self.id}"

    @property
    def key(self) -> Any:
        """The reactor's key, or else the one that the window rows share. Its fires keep order."""
        if self.reactor_key is not None:
            return self.reactor_key
        keys = [value.key for value in self.inputs.values() if type(value) is Row]
        if not keys or any(key != keys[0] for key in keys) or not isinstance(keys[0], Hashable):
            return None
        return keys[0]

    @property
    def results(self) -> dict[str, GraphResult]:
        """Each graph's result, by its name."""
        return {
            name: GraphResult({}, outcome)
            if isinstance(outcome, GraphError)
            else GraphResult(outcome)
            for name, outcome in self.outcomes.items()
        }

    @property
    def failed(self) -> bool:
        """Whether any graph failed, even when it was retried."""
        return any(isinstance(outcome, GraphError) for outcome in self.outcomes.values())

    def __repr__(self) -> str:
        parts = (f"{name}={getattr(self, name)!r}" for name in ("id", "key", "inputs", "results"))
        return f"Fire({', '.join(parts)})"

    def logged(self) -> list[Any]:
        """The fire as the store's fire log holds it."""
        outcomes = self.outcomes
        if self.failed:
            outcomes = {
                name: [type(o).__name__, str(o), o.node] if isinstance(o, GraphError) else o
                for name, o in outcomes.items()
            }
        entry = [
            self.id,
            self.reactor_key,
            self.inputs,
            outcomes,
            self.attempts,
            self.duration,
            self.time,
        ]
        return [*entry, self.overtaken_by] if self.overtaken_by else entry

    def packed(self) -> bytes:
        """The fire as the outbox of a sink holds it."""
        return codec.encode_loosely(self.logged())

    @classmethod
    def unpacked(cls, data: bytes, origin: Origin) -> "Fire":
        """The reverse of `packed`."""
        return cls.from_log(encoding.decode(data), origin)

    @classmethod
    def from_log(cls, entry: list[Any], origin: Origin) -> "Fire":
        """The reverse of `logged`."""
        number, key, inputs, outcomes, *rest = entry
        fire = cls(number, key, inputs, 0)
        fire.attempts, fire.duration, fire.time = rest[:3]
        fire.overtaken_by = rest[3] if rest[3:] else None
        fire.origin = origin
        fire.outcomes = {
            name: _error(*o) if isinstance(o, list) else o for name, o in outcomes.items()
        }
        return fire


def _error(kind: str, message: str, node: str | None) -> GraphError:
    error: GraphError = getattr(errors, kind, GraphError)(message)
    error.node = node
    return error


@dataclass(frozen=True)
class DeadLetter:
    """A fire that failed, an event that could not be taken, or a fire that a sink did not take."""

    id: int
    kind: str
    """One of "fire", "event" and "delivery"."""
    source: str | None
    """The event's source, or the name of the sink's subscription."""
    payload: Any
    """The fire's inputs, or the event."""
    error: str
    key: Any = None
    graphs: list[str] | None = None
    """The names of the graphs that failed."""
    is_boundary: bool = False
    """Whether the accumulator had taken the event, and `payload` is what it made of it."""
    time: float | None = None
    """When it became a dead letter, in seconds since the epoch. Older stores did not record it."""
    packed_fire: bytes | None = field(default=None, repr=False)
    """For a delivery, what a replay gives to the sink."""


class DeadLetters(list[DeadLetter]):
    """A list that may also be awaited, like the handle's other queries."""

    def __await__(self) -> Generator[None, None, "DeadLetters"]:
        yield from ()
        return self
