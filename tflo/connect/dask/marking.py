"""Before the shuffle: note on each record what only the whole stream can tell.

That is its position, and whether the stream's clock makes it late. Both follow from the `Progress`
at the start of its partition.
"""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tflo.adapters import times
from tflo.adapters.frames import dictionary_encoding, frame_step
from tflo.adapters.frames.libraries import table_of
from tflo.connect.dask.jobs import Job
from tflo.engine.python_values import numbers_of, objects_of
from tflo.engine.state import FOREIGN_LATE, LATE, NO_KEY, NO_TIME, Core
from tflo.execution.batches import OpenBatch, Stamps, open_batch
from tflo.execution.machine import Machine

DIGEST, PLACE = MARKS = "_tflo_digest", "_tflo_place"
"""The added columns: a hash of the key, and twice the position, plus 1 for a late record."""


class Progress(NamedTuple):
    """How far some records take a stream."""

    records: int = 0
    latest: int = NO_TIME
    sample: object = None
    """The latest time as it came in."""
    keys: frozenset[object] = frozenset()
    """The keys so far, if the graph has empty windows: the limit on those counts them."""

    def then(self, more: "Progress") -> "Progress":
        """This, followed by more."""
        ahead = more if more.latest >= self.latest else self
        return ahead._replace(records=self.records + more.records)


def shares_clock(core: Core) -> bool:
    """Whether one key's records make those of another late, and fire its timers."""
    return core.clocked and not core.own_clocks


def clock_at(core: Core, latest: int) -> int:
    """The shared clock, given the latest time."""
    return max(latest - core.delay, NO_TIME)


def measure(job: Job, partition: Any) -> Progress:
    """The progress of a partition on its own. It is not for a graph that `refuses_jumps`."""
    plan, blank = job.plan, Progress(len(partition))
    if plan.timestamp is None or plan.options.max_jump_ns or not len(partition):
        return blank
    # A bad field raises again in a later stage, which knows its position.
    with contextlib.suppress(Exception):
        stamps = table_of(partition, 0).column(plan.timestamp.field).times(times.scale_of(plan))
        top = len(partition) - 1 - (0 if stamps.ascending else int(stamps.values[::-1].argmax()))
        for rows in (partition.iloc[top : top + 1], partition):
            with _opened(job, rows, Progress()) as (_, _, reading):
                found = _latest(reading, None if reading.slots is None else reading.slots != NO_KEY)
            if found.latest != NO_TIME:
                return blank.then(found)
    return blank


def advance(job: Job, partition: Any, before: Progress) -> Progress:
    """The progress after a partition, for a graph that `refuses_jumps`."""
    with _opened(job, partition, before) as (machine, batch, reading):
        frame_step.admit(machine, batch, reading, flush=False)
        slots = np.zeros(reading.length, np.int32) if batch.slots is None else batch.slots
        found, keys = _latest(reading, ~np.isin(slots, (NO_KEY, LATE, FOREIGN_LATE))), before.keys
        if job.plan.period:
            used = np.unique(slots[slots >= 0])
            keys |= set(objects_of(machine.core.keys, used) if machine.core.keyed else used)
    return before.then(Progress(len(partition))).then(found)._replace(keys=keys)


def mark(job: Job, partition: Any, before: Progress) -> Any:
    """A partition with the columns `MARKS`. Raises for a record that the stream's clock refuses."""
    positions = np.arange(before.records, before.records + len(partition))
    places, digests = 2 * positions, np.zeros(len(partition), np.int32)
    with _opened(job, partition, before) as (machine, batch, reading):
        if reading.slots is not None and len(partition):
            digests = dictionary_encoding.of_codes(
                dictionary_encoding.digests(machine.core.keys), np.maximum(reading.slots, NO_KEY)
            )
            stateless = np.flatnonzero(reading.slots < 0)
            digests[stateless] = positions[stateless]  # Any shard will do, but not always the same.
        if shares_clock(machine.core) or job.refuses_jumps:
            frame_step.admit(machine, batch, reading, flush=False)
            if batch.slots is not None:
                places += (batch.slots == LATE) | (batch.slots == FOREIGN_LATE)
    return partition.assign(**{DIGEST: digests, PLACE: places})


@contextlib.contextmanager
def _opened(
    job: Job, rows: Any, before: Progress
) -> Iterator[tuple[Machine, OpenBatch, frame_step.Reading]]:
    """Read keys and times into a machine that has the stream's clock, and no key's state."""
    machine = Machine(job.plan)
    core = machine.core
    core.records, core.latest = before.records, before.latest
    if shares_clock(core):
        core.clock = clock_at(core, before.latest)
    with open_batch(machine) as batch:
        if before.keys:  # Admission counts the keys that it has admitted.
            slots = numbers_of(core.keys, list(before.keys), tuples=True) if core.keyed else None
            core.keys.fresh.count, count = 0, len(before.keys)
            batch.admit(count, slots, Stamps(np.full(count, before.latest)), ending=False)
        yield machine, batch, frame_step.read(machine, table_of(rows, before.records), values=False)


def _latest(reading: frame_step.Reading, counted: Any) -> Progress:
    """The latest time in the rows of a mask, or in all."""
    if not reading.time or not reading.stamps or not reading.length:
        return Progress()
    values, scale, _ = reading.stamps
    values = values if counted is None else np.where(counted, values, NO_TIME)
    top = len(values) - 1 - int(values[::-1].argmax())
    if values[top] == NO_TIME:
        return Progress()
    return Progress(0, int(values[top]) * scale, reading.time.at(top))
