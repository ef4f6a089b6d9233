"""How a service saves its state in parts, and resumes from it, even with a new graph."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tflo.engine.state import FLUSHED, PEEKING, UNWARMED
from tflo.errors import FingerprintMismatch
from tflo.graph import Graph
from tflo.runner.silences import adopt_silences
from tflo.snapshots import envelope, saver
from tflo.snapshots.increments import Increments, Put
from tflo.snapshots.loading.loader import SnapshotLoader
from tflo.snapshots.matching.migration import Fate
from tflo.snapshots.matching.outline import listed
from tflo.snapshots.reading import ReadParts


class Resumed(NamedTuple):
    """What came of resuming."""

    cursors: list[Any]
    outputs: dict[str, str]
    """What `Graph.compare` gives."""
    is_same: bool
    """Whether the saved graph gives the same rows: the same outputs, names and order."""


class Head(NamedTuple):
    """A checkpoint without its keys, which are in the parts from `first` up to `end`."""

    data: bytes
    first: int
    end: int


def resume(
    graph: Graph,
    snapshots: Sequence[object],
    *,
    accept_fresh: bool,
    option: str,
    may_warm: bool = False,
    read_parts: ReadParts | None = None,
) -> Resumed:
    """Migrate the state of some snapshots, as bytes or paths, or that of one checkpoint's head.

    Unless `accept_fresh`, an output that would start afresh is an error that names `option`.
    Unless the caller `may_warm` the graph, so is a buffered record that lacks a field it needs.
    """
    outputs: dict[str, str] = {}

    def check(loader: SnapshotLoader) -> None:
        for head in loader.heads:
            for name, fate in head.migration.outputs().items():
                outputs[name] = max(Fate[fate], Fate[outputs.get(name, fate)]).name
        fresh = [repr(name) for name, fate in outputs.items() if fate == Fate.fresh.name]
        if fresh and not accept_fresh:
            raise FingerprintMismatch(
                f"The graph has changed, and the saved state has nothing for these outputs: "
                f"{listed(fresh)}. To keep the rest and start those afresh, pass {option}."
            )

    entries = graph._description.entries_to_restore()
    heads = graph._restore(
        snapshots, entries, migrate=True, may_warm=may_warm, read_parts=read_parts, check=check
    )
    adopt_silences(graph._machine)
    is_same = all(head.migration.gives_same_rows for head in heads)
    return Resumed([head.cursor for head in heads], outputs, is_same)


def is_unwarmed(graph: Graph) -> bool:
    """Whether a graph takes no input until `warm` gives its buffered records what they lack."""
    return bool(graph._machine.core.status == UNWARMED)


def write_migrated(graph: Graph, path: Path, cursor: object) -> None:
    """Write a snapshot to be summarized. Unlike `save`, this serves an unwarmed graph too."""
    with path.open("wb") as file, graph._machine.held(UNWARMED):
        saver.write(file.write, graph._machine, graph._description.entries(), cursor)


class Checkpoints:
    """Writes one graph's checkpoints, each with the keys that have changed since the last."""

    part_bytes = 4 << 20

    def __init__(self, graph: Graph) -> None:
        self._graph, self._increments = graph, Increments(graph._machine, self.part_bytes)

    def write(self, put: Put, cursor: object = None) -> Head:
        """Call `put(number, data)` for each new part, and give the head.

        The parts must be durable before the head is. After that, those below its `first` may go.
        If `put` raises, the next checkpoint has those keys too. Other threads may peek meanwhile,
        but must not feed the graph.
        """
        graph, machine = self._graph, self._graph._machine
        with graph._alone(), machine.held(FLUSHED, use=PEEKING):
            head = saver.head_of(machine, graph._description.entries(), cursor)
            stored = self._increments.write(put)
        return Head(envelope.seal(head | {"stored": list(stored)}), stored.first, stored.end)
