"""Gives a migrated graph's fresh operators the state that a twin has after running history."""

import logging
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from tflo.adapters import times
from tflo.engine.state import FLUSHED, NEVER, NO_TIME
from tflo.errors import GraphStateError, OutOfOrderError
from tflo.execution.keyspace import Keyspace
from tflo.execution.machine import Machine
from tflo.plan.node import INTERNAL
from tflo.plan.triggers import Clock
from tflo.snapshots import parts, saver
from tflo.snapshots.envelope import Content
from tflo.snapshots.loading.loader import SnapshotLoader
from tflo.snapshots.matching.migration import Fate, Migration
from tflo_ops.windows.closing import SessionWindow

log = logging.getLogger("tflo")
_GAP = (
    "The history ends at %s, but the snapshot has records up to %s. Fresh windows have missed "
    "those between, so they stay WarmingUp until they no longer reach back so far."
)
_UNKNOWN_TO_A_DONOR = ("state.departed.last", "state.samples.since")


def _moment(machine: Machine) -> tuple[int, ...]:
    """What any input changes."""
    core = machine.core
    return core.records, core.side_records, core.steps, core.watermark, core.latest


def _still_waiting(keyspace: Keyspace, latest: int) -> Iterator[int]:
    """The numbers of the operators that some migration has left without all their samples."""
    for number in np.flatnonzero(keyspace.waits != NO_TIME).tolist():
        node = keyspace.plan.nodes[number]
        is_statistic = any(source.kind is INTERNAL for source in node.inputs)
        until = node.op.incomplete_until(node, int(keyspace.waits[number]))
        if until > latest and number in keyspace.schema.by_node and not is_statistic:
            yield number


def _last_step(machine: Machine) -> int:
    return int(parts.lasts_of(machine).max(initial=NO_TIME))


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
        for head in loader.heads:  # The loader's machine now has the replaced state, which must go.
            head.migration.machine = machine
        columns = []
        for index, keyspace in enumerate(machine.keyspaces):
            columns.append(keyspace.schema.words.keys() - loader.supplied[index])
            for number in _still_waiting(keyspace, machine.core.latest):
                columns[-1].update(f"{number}.{name}" for name in keyspace.schema.by_node[number])
                for head in loader.heads:
                    head.migration.start_afresh(index, number)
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
        sources = {name for migration, _ in self.migrations for name in migration.saved.sources}
        if sources <= set(given) and first < latest and _last_step(twin) < _last_step(machine):
            style = times.TimeStyle(twin.time_sample[0], times.scale_of(twin.plan))
            log.warning(_GAP, style(_last_step(twin)), style(_last_step(machine)))
            first = latest
        missed = [
            first,
            *(first if side.name in given else latest for side in machine.plan.sources),
        ]
        is_partial = twin.core.records < machine.core.records
        # Keys that are at different times will each go on from their own.
        are_apart = len(self.migrations) > 1 or machine.plan.options.clock == "key"
        with SnapshotLoader(machine.plan, graph, [saver.snapshot_of(machine, graph)]) as loader:
            loader.add_keys()
            loader.overlay(
                saver.snapshot_of(twin, graph),
                self.columns,
                are_apart and not sources and not given,
            )
            waits = [
                migration.waits(saved, missed, is_partial) for migration, saved in self.migrations
            ]
            for index, keyspace in enumerate(loader.machine.keyspaces):
                keyspace.waits[:] = np.max([each[index] for each in waits], axis=0)
                for number, node in enumerate(keyspace.plan.nodes):
                    # No session can have begun before the first of all records.
                    has_all = keyspace.waits[number] == first < latest and not is_partial
                    if has_all and isinstance(node.op, SessionWindow):
                        keyspace.waits[number] = NO_TIME
            loader.machine.rejections[:] = machine.rejections  # A snapshot has only their text.
            loader.hand_to(machine)


def refusal() -> GraphStateError:
    """The error for a call of `warm` at the wrong moment."""
    return GraphStateError(
        "warm must follow restore or load with migrate=True, once, and before any other input."
    )
