"""Gives a migrated graph's fresh operators the state that a twin has after running history."""

import logging
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from tflo.adapters import times
from tflo.engine.state import FLUSHED, NO_TIME
from tflo.errors import GraphStateError, OutOfOrderError
from tflo.execution.keyspace import Keyspace
from tflo.execution.machine import Machine
from tflo.native.arrays import array_at
from tflo.plan.node import INTERNAL
from tflo.plan.triggers import Clock
from tflo.snapshots import parts, saver
from tflo.snapshots.envelope import Content
from tflo.snapshots.loading import forgotten_keys, key_waits
from tflo.snapshots.loading.loader import SnapshotLoader
from tflo.snapshots.matching.migration import Fate, Migration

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


def still_waiting(keyspace: Keyspace, latest: int) -> Iterator[int]:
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
            for number in still_waiting(keyspace, machine.core.latest):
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
            keyspace.core.changes.are_noted = True  # So that it notes the earliest times.
        forgotten_keys.watch(twin, [migration for migration, _ in self.migrations])
        if core.buffers and core.clock == Clock.SHARED and core.watermark != NO_TIME:
            twin.core.delay = max(core.delay, core.latest - core.watermark)

    def end_of(self, machine: Machine, twin: Machine) -> object:
        """Check the twin's time, and give that to which it must advance, or None."""
        core, style = machine.core, times.TimeStyle.of(twin.plan, twin.time_sample[0])
        if twin.core.latest > core.latest:
            ours = "has no time yet" if core.latest == NO_TIME else f"ends at {style(core.latest)}"
            raise OutOfOrderError(
                f"The history goes on to {style(twin.core.latest)}, but the snapshot {ours}. "
                "Leave the later records out of the history, and run them after warm."
            )
        is_behind = twin.core.latest != NO_TIME and core.watermark > twin.core.watermark
        exact = times.as_instant if style.zone else style  # A local time may have two instants.
        return exact(core.watermark) if core.clock and is_behind else None

    def _coverage(
        self, machine: Machine, twin: Machine, given: Collection[str]
    ) -> tuple[list[int], set[object]]:
        """The time at which each source's history starts, and the sources that it has whole."""
        core, sides, noted = machine.core, machine.plan.sources, twin.core.changes.earliest
        firsts = [core.latest] * (1 + len(sides))
        for number, first in enumerate(array_at(noted.data, noted.count)[: len(firsts)].tolist()):
            firsts[number] = min(first, core.latest)
        saved, start = self._saved_sources(), min(firsts)
        if saved <= set(given) and start < core.latest and _last_step(twin) < _last_step(machine):
            style = times.TimeStyle.of(twin.plan, twin.time_sample[0])
            log.warning(_GAP, style(_last_step(twin)), style(_last_step(machine)))
            return [core.latest] * len(firsts), set()
        whole: set[object] = {None} if twin.core.records >= core.records else set()
        # The records of all side sources are counted together, so only the same ones compare.
        if saved == set(given) and twin.core.side_records >= core.side_records:
            whole.update(side for side in sides if side.name in given)
        pairs = zip([None, *sides], firsts, strict=True)
        return [start if source in whole else first for source, first in pairs], whole

    def _saved_sources(self) -> set[str]:
        return {name for migration, _ in self.migrations for name in migration.saved.sources}

    def _columns_given(self, machine: Machine, whole: set[object]) -> Iterator[set[str]]:
        """The columns to copy. After a part of its history, a key still waits for slow inputs."""
        for keyspace, columns in zip(machine.keyspaces, self.columns, strict=True):
            partial = (n for n, node in enumerate(keyspace.plan.nodes) if not node.origins <= whole)
            yield columns - {f"{number}.{key_waits.APPLIES}" for number in partial}

    def finish(
        self, machine: Machine, twin: Machine, graph: Content, given: Collection[str]
    ) -> None:
        """Copy the twin's state to the fresh operators. `given` names the history's sources."""
        if self.moment != _moment(machine):
            raise refusal()
        missed, whole = self._coverage(machine, twin, given)
        # Keys that are at different times will each go on from their own.
        are_apart = len(self.migrations) > 1 or machine.plan.options.clock == "key"
        with SnapshotLoader(machine.plan, graph, [saver.snapshot_of(machine, graph)]) as loader:
            loader.add_keys()
            loader.overlay(
                saver.snapshot_of(twin, graph),
                list(self._columns_given(machine, whole)),
                are_apart and not self._saved_sources() and not given,
                forgotten_keys.find(machine, twin),
            )
            waits = [migration.waits(saved, missed, whole) for migration, saved in self.migrations]
            for index, keyspace in enumerate(loader.machine.keyspaces):
                keyspace.waits[:] = np.max([each[index] for each in waits], axis=0)
            loader.machine.rejections[:] = machine.rejections  # A snapshot has only their text.
            loader.hand_to(machine)


def refusal() -> GraphStateError:
    """The error for a call of `warm` at the wrong moment."""
    return GraphStateError(
        "warm must follow restore or load with migrate=True, once, and before any other input."
    )
