"""Side sources: the streams and tables that a graph reads beside its main records."""

import json
from dataclasses import dataclass, field
from typing import TypeAlias

from tflo.plan.fields import Timestamp

MOST_SOURCES = 60
"""A side record's source is stored in six bits, which also name the main records and lookups."""
MAIN = 1
"""In a mask of sources, the bit of the main records. The n-th side source has bit n + 1."""


@dataclass(frozen=True)
class Source:
    """A side source. Its records change state, and give no row of their own."""

    name: str
    is_table: bool
    timestamp: Timestamp | None = field(default=None, compare=False)
    """Where its records' time is. Until a plan fills it in, None means where the graph's is."""

    def identity(self, version: str | None) -> str:
        """The text that stands for the source in a fingerprint."""
        time = self.timestamp
        own = f" at {time.field.identity(version)} in {time.unit}" if time else ""
        return f"{'table' if self.is_table else 'source'} {json.dumps(self.name)}{own}"

    def __str__(self) -> str:
        return f"{'table' if self.is_table else 'source'} {self.name!r}"


Origins: TypeAlias = frozenset[Source | None]
"""Some sources, among which None stands for the main records."""
ONLY_MAIN: Origins = frozenset([None])


def stepping(origins: Origins) -> Origins:
    """On whose records an operator steps, given the sources beneath it.

    The main records go before side sources, and those before tables.
    """
    if None in origins or not origins:
        return ONLY_MAIN
    return frozenset(source for source in origins if source and not source.is_table) or origins


def are_tables(origins: Origins) -> bool:
    """Whether an operator with these sources beneath it steps on records that have no time."""
    return all(source and source.is_table for source in stepping(origins))
