"""What the two ways of running one stream as many tasks have in common."""

from collections.abc import Sequence

from tflo.execution.machine import Machine
from tflo.runner.job import Job
from tflo.snapshots import saver
from tflo.snapshots.fingerprints import Description


class SplitRun:
    """A run's job and settings. Without `flush`, it ends in snapshots that hold `cursor`."""

    def __init__(
        self,
        job: Job,
        *,
        reasons: bool,
        flush: bool,
        cursor: object = None,
        keep: bool | Sequence[str] = False,
        inclusive: bool = False,
    ) -> None:
        self.job, self.reasons, self.keep, self.inclusive = job, reasons, keep, inclusive
        self._flush, self._cursor = flush, cursor
        plan = job.plan
        self._restores_index = plan.gives_values and plan.options.buffers and not plan.options.owns
        """Whether rows need their records' index labels back, since a buffer reorders them."""
        # The graph is described here, because a worker may not have the source of its functions.
        self._graph = {} if flush else Description(plan).entries()
        saver.packed_cursor(None if flush else cursor)

    def _final_snapshot(self, machine: Machine) -> bytes | None:
        if self._flush:
            return None
        return saver.snapshot_of(machine, self._graph, self._cursor)
