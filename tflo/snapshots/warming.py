"""Gives a migrated graph's fresh operators the state that a twin has after running history."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from tflo.adapters import times
from tflo.engine.state import FLUSHED, NEVER, NO_TIME
from tflo.errors import GraphStateError, OutOfOrderError
from tflo.execution.machine import Machine
from tflo.plan.triggers import Clock
from tflo.snapshots import saver
from tflo.snapshots.envelope import Content
from tflo.snapshots.loader import SnapshotLoader
from tflo.snapshots.migration import Fate, Migration

_UNKNOWN_TO_A_DONOR = ("state.departed.last", "state.samples.since")


def _moment(machine: Machine) -> tuple[int, ...]:
    """What any input changes."""
    core = machine.core
    return core.records, core.side_records, core.steps, core.watermark, core.latest


class Warming(NamedTuple):
    """What a migration left undone."""

    migrations: list[tuple[Migration, list[dict[int, int]]]]
    """For each snapshot, how it was migrated, and the waits that it had."""
    columns: list[set[str]]
    """For each scope, the columns that history must give."""
    moment: tuple[int, ...]

    @classmethod
    def after(cls, loader: SnapshotLoader, machine: Machine) -> "Warming":
        """What remains once a loader has handed its state to a machine."""
        columns = []
        for index, keyspace in enumerate(machine.keyspaces):
            columns.append(keyspace.schema.words.keys() - loader.supplied[index])
            for head in loader.heads:
                numbers, fates = keyspace.layout.numbers, head.migration.fates[index]
                for number, transfer in head.migration.transfers[index].items():
                    readers = keyspace.plan.readers[keyspace.plan.nodes[number]]
                    if transfer.is_rebuilt and any(
                        fates[numbers[r]] is Fate.fresh for r in readers
                    ):
                        columns[-1].update(f"{number}.{name}" for name in _UNKNOWN_TO_A_DONOR)
        return cls(
            [(head.migration, head.waits) for head in loader.heads], columns, _moment(machine)
        )

    def prepare(self, machine: Machine, twin: Machine) -> None:
        """Set up the twin that will run the history."""
        core = machine.core
        if self.moment != _moment(machine) or core.status == FLUSHED:
            raise refusal()
        for keyspace in twin.keyspaces:
            keyspace.core.changes.are_noted = True  # So that it notes the earliest time.
        if core.buffers and core.clock == Clock.SHARED and core.watermark != NO_TIME:
            twin.core.delay = max(core.delay, core.latest - core.watermark)

    def end_of(self, machine: Machine, twin: Machine) -> object:
        """Check the twin's time, and give that to which it must advance, or None."""
        core, style = machine.core, times.TimeStyle(twin.time_sample[0], times.scale_of(twin.plan))
        if twin.core.latest > core.latest:
            ours = "has no time yet" if core.latest == NO_TIME else f"ends at {style(core.latest)}"
            raise OutOfOrderError(
                f"The history goes on to {style(twin.core.latest)}, but the snapshot {ours}. "
                "Leave the later records out of the history, and run them after warm."
            )
        is_behind = twin.core.latest != NO_TIME and core.watermark > twin.core.watermark
        return style(core.watermark) if core.clock and is_behind else None

    def finish(
        self, machine: Machine, twin: Machine, graph: Content, given: Collection[str]
    ) -> None:
        """Copy the twin's state to the fresh operators. `given` names the history's sources."""
        if self.moment != _moment(machine):
            raise refusal()
        first, latest = twin.core.changes.earliest, machine.core.latest
        first = latest if first == NEVER else min(first, latest)
        missed = [
            first,
            *(first if side.name in given else latest for side in machine.plan.sources),
        ]
        with SnapshotLoader(machine.plan, graph, [saver.snapshot_of(machine, graph)]) as loader:
            loader.add_keys()
            loader.overlay(saver.snapshot_of(twin, graph), self.columns)
            waits = [migration.waits(saved, missed) for migration, saved in self.migrations]
            for index, keyspace in enumerate(loader.machine.keyspaces):
                keyspace.waits[:] = np.max([each[index] for each in waits], axis=0)
            loader.machine.rejections[:] = machine.rejections  # A snapshot has only their text.
            loader.hand_to(machine)


def refusal() -> GraphStateError:
    """The error for a call of `warm` at the wrong moment."""
    return GraphStateError(
        "warm must follow restore or load with migrate=True, once, and before any other input."
    )
