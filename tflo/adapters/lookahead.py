"""The records that a merge of streams has read from its sources and not yet fed to the graph.

A merge must see each source's next record to know which is earliest. Those records are part of the
graph's state, so that none is lost when the stream stops, and a snapshot has them. The list
`Machine.lookahead` holds them in order of rank, so the first one has the next turn.
"""

import contextlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from tflo.adapters.field_paths import value_of
from tflo.adapters.read_fields import read_fields
from tflo.adapters.record_store import record_of
from tflo.errors import GraphStateError
from tflo.execution.machine import Machine
from tflo.rows import Record, Tick


class NextRecord(NamedTuple):
    """A record or a `Tick` that waits for its turn."""

    rank: tuple[int, int]
    """Its time, and then its source's place among those with equal times."""
    source: str | None
    """The name of its side source, or None for the main one."""
    record: Any


def refusal() -> GraphStateError:
    """The error for other input, which would overtake the records that wait."""
    return GraphStateError(
        "The graph holds records that through(sources=...) has read ahead, and they must run "
        "first. Go on with through, or take them with list(tflo.stream([]).through(graph))."
    )


def saved_records(machine: Machine) -> list[Any]:
    """For a snapshot, in order: each one's source, whether it is a tick, and its time or fields."""
    return [
        [source, True, record.ts]
        if type(record) is Tick
        else [source, False, fields_of(machine, source, record)]
        for _, source, record in machine.lookahead
    ]


def fields_of(machine: Machine, source: str | None, record: Any) -> dict[str, Any]:
    """The fields that the graph will read. It reports one that is missing when its turn comes."""
    names = read_fields(machine.plan, source)
    if names is not None:
        with contextlib.suppress(LookupError, ValueError):
            return {name: value_of(record, name) for name in names}
    return vars(record_of(record))


def restored_records(snapshots: Iterable[list[Any]]) -> list[NextRecord]:
    """The reverse of `saved_records`. A record that several shards have read is taken once."""
    saved: list[Any] = []
    for entries in snapshots:
        saved += [entry for entry in entries if entry not in saved]
    return [
        NextRecord((number, 0), source, Tick(content) if is_tick else Record(content))
        for number, (source, is_tick, content) in enumerate(saved)
    ]
