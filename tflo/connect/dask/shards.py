"""After the shuffle: run the records of some keys as a part of the whole stream.

Keys affect each other only through the clock. A key's timers need only fire before its own next
record, so a shard needs to know just which records are late, and where the clock ends.
"""

from collections import deque
from typing import Any

import numpy as np

from tflo.adapters.frames import frame_step
from tflo.adapters.frames.libraries import table_of
from tflo.connect.dask import dtypes, marking
from tflo.connect.dask.jobs import Job
from tflo.connect.dask.marking import Progress
from tflo.engine.state import NO_TIME, Core
from tflo.execution.batches import Stamps, open_batch
from tflo.execution.machine import Machine
from tflo.snapshots import envelope, saver


def run(job: Job, shard: Any, end: Progress, meta: Any) -> tuple[Any, bytes | None]:
    """The rows of a shard's marked records, which come in any order, and its snapshot."""
    if not shard[marking.PLACE].is_monotonic_increasing:
        shard = shard.take(shard[marking.PLACE].to_numpy().argsort(kind="stable"))
    places = shard[marking.PLACE].to_numpy()
    table = table_of(shard.drop(columns=list(marking.MARKS)), 0)
    table.positions = places >> 1
    machine = Machine(job.plan)
    core = machine.core
    # Marking has judged the stream's jumps. Those between one shard's records mean nothing.
    if job.refuses_jumps:
        core.max_jump = core.period = 0
    with open_batch(machine) as batch:
        reading = frame_step.read(machine, table)
        judged = reading._replace(stamps=_without_late(reading.stamps, places & 1))
        frame_step.admit(machine, batch, judged, job.flush)
        frame_step.report_late(machine, batch, reading)
        if end.sample is not None:
            machine.time_sample[0] = end.sample
        _reach(core, end)
        rows = dtypes.conformed(
            frame_step.step(machine, batch, reading, deque(), job.reasons), meta
        )
    if job.flush:
        return rows, None
    core.steps = max(core.steps, end.records)
    return rows, envelope.seal({"graph": job.lines, **saver.content_of(machine, (), job.cursor)})


def _without_late(stamps: Stamps | None, late: Any) -> Stamps | None:
    """The times, with none for the late records: admission takes that as late."""
    if stamps is None or not late.any():
        return stamps
    return Stamps(np.where(late, NO_TIME, stamps.values * stamps.scale))


def _reach(core: Core, end: Progress) -> None:
    """Let an admitted batch end where the stream does, as if it had the other shards' records."""
    batch = core.batch
    batch.unowned += end.records - batch.records
    batch.records, batch.latest = end.records, max(batch.latest, end.latest)
    if marking.shares_clock(core):
        batch.clock = batch.latest if batch.ending else marking.clock_at(core, batch.latest)
