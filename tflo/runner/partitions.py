"""Runs one stream in parts, on separate machines, with the results of a single run.

The stream comes as consecutive pandas partitions. Each record is first marked with what only the
whole stream can tell: its position, and whether the watermark makes it late. The caller then
regroups the records by key into shards. Keys affect each other only through the watermark, and a
key's timers need only fire before its own next record, so a shard can run on its own once it knows
those marks and where the stream ends.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tflo.adapters.frames import dictionary_encoding, frame_step
from tflo.adapters.frames.kept_columns import KeptColumns
from tflo.adapters.frames.libraries import table_of
from tflo.adapters.frames.reading import Reading, read
from tflo.adapters.frames.result_frame import titles_of
from tflo.adapters.frames.time_reading import read_times
from tflo.adapters.source_rules import SourceRules
from tflo.engine.python_values import codes_of, objects_of
from tflo.engine.state import FOREIGN_LATE, LATE, NO_KEY, NO_TIME, Core
from tflo.execution.batches import OpenBatch, open_batch
from tflo.execution.machine import Machine
from tflo.execution.merging import Stamps
from tflo.native.arrays import Ints
from tflo.plan.triggers import Clock
from tflo.runner.job import Job
from tflo.runner.split_run import SplitRun

KEY_HASH, PLACE = MARKS = "_tflo_digest", "_tflo_place"
"""The added columns: a hash of the key, and twice the position, plus 1 for a late record."""


class StreamPrefix(NamedTuple):
    """What later records need to know about the stream's first `records` records."""

    records: int = 0
    latest: int = NO_TIME
    sample: object = None
    """The latest time as it came in."""
    keys: frozenset[object] = frozenset()
    """The keys so far, if the graph has empty windows, since the limit on those counts keys."""

    def then(self, more: "StreamPrefix") -> "StreamPrefix":
        """The prefix that has the records of `more` after these."""
        ahead = more if more.latest >= self.latest else self
        return ahead._replace(records=self.records + more.records)


class PartitionedRun(SplitRun):
    """The steps of one run. Without `flush`, each shard gives a snapshot."""

    @staticmethod
    def suits(job: Job) -> bool:
        """Whether a job's keys affect each other only in ways that the marks can carry."""
        plan = job.plan
        clamps_to_watermark = plan.options.policy.slack > 0 and plan.clock == Clock.SHARED
        splits = not plan.scopes or (bool(plan.key_fields) and job.schema.splits_by_key())
        needs_order = clamps_to_watermark or job.schema.main.local_times.follows_order
        return splits and not plan.sources and not needs_order

    @property
    def is_sequential(self) -> bool:
        """Whether a partition's latest time depends on earlier ones, as a jump may be refused."""
        plan = self.job.plan
        return (plan.options.max_jump_ns > 0 or plan.period > 0) and plan.options.clock == "stream"

    def measure(self, partition: Any) -> StreamPrefix:
        """Measure a partition on its own. A sequential run calls `extend` instead."""
        plan, untimed = self.job.plan, StreamPrefix(len(partition))
        if plan.timestamp is None or plan.options.max_jump_ns or not len(partition):
            return untimed
        # A bad field raises again in `mark`, which knows its position.
        with contextlib.suppress(Exception):
            column = table_of(partition, 0).column(plan.timestamp.field)
            stamps, _ = read_times(column, SourceRules(plan))
            top = len(partition) - 1 - (0 if stamps.ascending else stamps.values[::-1].argmax())
            # The row with the latest time settles it, unless that row has no key.
            for rows in (partition.iloc[top : top + 1], partition):
                with self._opened(rows, StreamPrefix()) as (_, _, reading):
                    slots = reading.slots
                    found = _latest(reading, None if slots is None else slots != NO_KEY)
                if found.latest != NO_TIME:
                    return untimed.then(found)
        return untimed

    def extend(self, partition: Any, before: StreamPrefix) -> StreamPrefix:
        """The prefix that ends with a partition, given the prefix before it."""
        with self._opened(partition, before) as (machine, batch, reading):
            frame_step.admit(machine, batch, reading, flush=False)
            slots = np.zeros(reading.length, np.int32) if batch.slots is None else batch.slots
            found = _latest(reading, ~np.isin(slots, (NO_KEY, LATE, FOREIGN_LATE)))
            keys = before.keys
            if machine.plan.period:
                used = np.unique(slots[slots >= 0])
                keys |= set(objects_of(machine.core.keys, used) if machine.core.keyed else used)
        return before.then(found._replace(records=len(partition)))._replace(keys=keys)

    def mark(self, partition: Any, before: StreamPrefix) -> Any:
        """Add the columns `MARKS`, or raise for a late record that the policy refuses."""
        positions = np.arange(before.records, before.records + len(partition), dtype=np.int64)
        places, hashes = 2 * positions, np.zeros(len(partition), np.int32)
        with self._opened(partition, before) as (machine, batch, reading):
            if reading.slots is not None and len(partition):
                digests = dictionary_encoding.digests(machine.core.keys)
                hashes = dictionary_encoding.of_codes(digests, np.maximum(reading.slots, NO_KEY))
                stateless = np.flatnonzero(reading.slots < 0)
                hashes[stateless] = positions[stateless]  # Any shard will do, so spread them.
            if machine.core.clock == Clock.SHARED or self.is_sequential:
                frame_step.admit(machine, batch, reading, flush=False)
                if batch.slots is not None:
                    places += (batch.slots == LATE) | (batch.slots == FOREIGN_LATE)
        return partition.assign(**{KEY_HASH: hashes, PLACE: places})

    def run_shard(self, shard: Any, whole: StreamPrefix) -> tuple[Any, bytes | None]:
        """Run the marked records of some keys, in any order. Give their rows and their snapshot."""
        if not shard[PLACE].is_monotonic_increasing:
            shard = shard.take(shard[PLACE].to_numpy().argsort(kind="stable"))
        places = shard[PLACE].to_numpy()
        table = table_of(shard.drop(columns=list(MARKS)), 0)
        table.positions = places >> 1
        machine = Machine(self.job.plan)
        core = machine.core
        positions: list[Ints] | None = [] if self._restores_index else None
        # `mark` has judged the stream's jumps. Those between one shard's records mean nothing.
        if self.is_sequential:
            core.max_jump = core.period = 0
        with open_batch(machine) as batch:
            reading = read(machine, table)
            kept = KeptColumns(machine, table, self.keep, titles_of(machine, self.reasons))
            judged = reading._replace(stamps=_without_late(reading.stamps, places & 1))
            frame_step.admit(machine, batch, judged, self._flush)
            frame_step.accept(machine, batch, reading)
            if whole.sample is not None:
                machine.time_sample[0] = whole.sample
            _end_with(core, whole)
            rows = frame_step.step(machine, batch, reading, self.reasons, kept or None, positions)
        if positions:
            rows = rows.set_axis(shard.index[table.rows_of(positions[0])])
        core.steps = max(core.steps, whole.records)
        return rows, self._final_snapshot(machine)

    @contextlib.contextmanager
    def _opened(
        self, rows: Any, before: StreamPrefix
    ) -> Iterator[tuple[Machine, OpenBatch, Reading]]:
        """Read keys and times into a machine with the stream's watermark, but no key's state."""
        machine = Machine(self.job.plan)
        core = machine.core
        core.records, core.latest = before.records, before.latest
        if core.clock == Clock.SHARED:
            core.watermark = _watermark_at(core, before.latest)
        with open_batch(machine) as batch:
            if keys := list(before.keys):  # Admission counts only the keys that it has admitted.
                slots = codes_of(core.keys, keys, tuples=True) if core.keyed else None
                core.keys.fresh.count, latest = 0, np.full(len(keys), before.latest, np.int64)
                batch.admit(len(keys), slots, Stamps(latest), ending=False)
            table = table_of(rows, before.records)
            yield machine, batch, read(machine, table, values=False)


def _watermark_at(core: Core, latest: int) -> int:
    return max(latest - core.delay, NO_TIME)


def _latest(reading: Reading, counted: Any) -> StreamPrefix:
    """The latest time in the rows of the mask `counted`, or in all rows if that is None."""
    if not reading.time or not reading.stamps or not reading.length:
        return StreamPrefix()
    values, scale, _ = reading.stamps
    values = values if counted is None else np.where(counted, values, NO_TIME)
    top = len(values) - 1 - int(values[::-1].argmax())
    if values[top] == NO_TIME:
        return StreamPrefix()
    return StreamPrefix(0, int(values[top]) * scale, reading.time.at(top))


def _without_late(stamps: Stamps | None, late: Any) -> Stamps | None:
    """Remove the times of the late records, since admission takes a record with none as late."""
    if stamps is None or not late.any():
        return stamps
    return Stamps(np.where(late, NO_TIME, stamps.values * stamps.scale))


def _end_with(core: Core, whole: StreamPrefix) -> None:
    """Let an admitted batch end where the stream does, as if it had the other shards' records."""
    batch = core.batch
    batch.unowned += whole.records - batch.records
    batch.records, batch.latest = whole.records, max(batch.latest, whole.latest)
    if core.clock == Clock.SHARED:
        batch.watermark = batch.latest if batch.ending else _watermark_at(core, batch.latest)
