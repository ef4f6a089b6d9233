"""Fires and dead letters, as users see them and as they are saved."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

from tflo.reactor import errors
from tflo.reactor.dag.graph_results import GraphResult
from tflo.reactor.errors import GraphError


class Fire:
    """One run of a reactor's graphs. If it is repeated after a crash, it has the same id."""

    __slots__ = ("attempts", "duration", "id", "inputs", "key", "needs", "only", "outcomes", "time")

    def __init__(self, number: int, key: Any, inputs: dict[str, Any], needs: int) -> None:
        self.id = number
        self.key = key
        self.inputs = inputs
        self.needs = needs
        """How many entries of the journal must be durable before the fire runs."""
        self.only: list[str] | None = None
        """For a replay, the graphs that had failed."""
        self.outcomes: dict[str, Any]
        self.attempts: int
        self.duration: float
        """In seconds, with any retries."""
        self.time: float
        """When it ended, in seconds since the epoch."""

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
        return [self.id, self.key, self.inputs, outcomes, self.attempts, self.duration, self.time]

    @classmethod
    def from_log(cls, entry: list[Any]) -> "Fire":
        """The reverse of `logged`."""
        number, key, inputs, outcomes, *rest = entry
        fire = cls(number, key, inputs, 0)
        fire.attempts, fire.duration, fire.time = rest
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
    """A fire that failed, or an event that could not be taken."""

    id: int
    kind: str
    """Either "fire" or "event"."""
    source: str | None
    payload: Any
    """The fire's inputs, or the event."""
    error: str
    key: Any = None
    graphs: list[str] | None = None
    """The names of the graphs that failed."""
    is_boundary: bool = False
    """Whether the accumulator had taken the event, and `payload` is what it made of it."""


class DeadLetters(list[DeadLetter]):
    """A list that may also be awaited, like the handle's other queries."""

    def __await__(self) -> Generator[None, None, "DeadLetters"]:
        yield from ()
        return self
