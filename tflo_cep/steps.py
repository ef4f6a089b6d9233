"""A pattern's steps and settings, as the user wrote them."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from tflo.errors import TfloError
from tflo.plan.fields import Timestamp
from tflo_cep.matches import Match


class PatternError(TfloError, ValueError):
    """A pattern is malformed, or combines steps in a way that has no definition."""


@dataclass(frozen=True, eq=False)
class Step:
    """One step of a pattern. `within` is in nanoseconds, and 0 means no limit."""

    name: str
    link: str
    condition: Any
    within: int = 0
    low: int = 1
    high: int | None = 1
    consecutive: bool = False
    optional: bool = False
    repeats: bool = False
    """Whether `times` has been called on the step."""

    @property
    def is_negation(self) -> bool:
        """Whether the step forbids records instead of taking them."""
        return self.link.startswith("not_")


@dataclass(frozen=True, eq=False, repr=False)
class Definition:
    """The data of a pattern. `Pattern` adds the methods that build it."""

    name: str
    _: KW_ONLY
    steps: tuple[Step, ...] = ()
    limit: int = 0
    """The nanoseconds that `within` gave, or 0."""
    skip: str = "no_skip"
    most_attempts: int = 100_000
    time: Timestamp | None = None
    emitter: Callable[[Match], Any] | None = None

    def _error(self, problem: str) -> PatternError:
        return PatternError(f"The pattern {self.name!r} {problem}.")

    def check_complete(self) -> None:
        """Raise `PatternError` if the pattern cannot be matched as it stands."""
        if not self.steps:
            raise self._error("has no step. Start it with when()")
        last = self.steps[-1]
        if last.link == "not_then" and not (last.within or self.limit):
            raise self._error("ends with not_then, so it needs a time limit. Add within()")
