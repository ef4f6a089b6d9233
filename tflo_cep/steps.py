"""The steps of a pattern, as the user wrote them."""

from dataclasses import dataclass
from typing import Any

from tflo.errors import TfloError


class PatternError(TfloError, ValueError):
    """A pattern is malformed, or combines steps in a way that has no definition."""


@dataclass(frozen=True, eq=False)
class Step:
    """One step. A duration is in nanoseconds, and 0 is no limit."""

    name: str
    link: str
    condition: Any
    within: int = 0
    low: int = 1
    high: int | None = 1
    consecutive: bool = False
    optional: bool = False
    repeats: bool = False
    """Whether `times` has been called on it."""

    @property
    def is_negation(self) -> bool:
        """Whether it forbids records instead of taking them."""
        return self.link.startswith("not_")
