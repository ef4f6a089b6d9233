"""The inputs and the result of one run of a computation graph."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from tflo.reactor.encoding import encode
from tflo.reactor.errors import GraphError, MissingInputError


class InputCache(dict[str, Any]):
    """The latest value, or boundary, that each source of a reactor has sent.

    >>> cache = InputCache()
    >>> cache.update("pricing", 100.5)
    >>> cache.has("pricing"), cache.get("orderbook"), cache.sources()
    (True, None, ['pricing'])
    """

    def update(self, *args: Any, **boundaries: Any) -> None:
        """Set one source with `update(source, boundary)`, or several as in a dict."""
        if len(args) == 2:
            args = ([args],)
        super().update(*args, **boundaries)

    def has(self, source: str) -> bool:
        """Whether the source has data."""
        return source in self

    def require(self, source: str) -> Any:
        """The source's boundary. Raises `MissingInputError` if it has none."""
        if source not in self:
            raise MissingInputError(
                f"The source {source!r} has no data. The sources with data are {list(self)}."
            )
        return self[source]

    def get_raw(self, source: str) -> bytes | None:
        """The source's boundary, encoded as a store keeps it."""
        return encode(self[source]) if source in self else None

    def snapshot(self) -> Self:
        """A copy that later updates leave alone. The boundaries themselves are shared."""
        return type(self)(self)

    def len(self) -> int:
        """How many sources have data."""
        return len(self)

    def is_empty(self) -> bool:
        """Whether no source has data."""
        return not self

    def sources(self) -> list[str]:
        """The names of the sources that have data."""
        return list(self)


@dataclass(slots=True)
class GraphResult:
    """One run of a graph: what its terminals returned, by node name, or why it failed."""

    outputs: dict[str, Any] = field(default_factory=dict)
    error: GraphError | None = None

    @classmethod
    def completed(cls, outputs: Mapping[str, Any]) -> Self:
        """The result of a run that completed."""
        return cls(dict(outputs))

    @classmethod
    def completed_empty(cls) -> Self:
        """The result of a run that completed with no outputs."""
        return cls()

    @classmethod
    def failed(cls, error: GraphError) -> Self:
        """The result of a run that failed."""
        return cls({}, error)

    def is_completed(self) -> bool:
        """Whether the run completed."""
        return self.error is None

    def is_error(self) -> bool:
        """Whether the run failed."""
        return self.error is not None
