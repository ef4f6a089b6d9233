"""The stages on either side of the shuffle, as Dask expressions.

None is blockwise, so Dask neither fuses them nor prunes their input: a partition depends on all
before it, and a stage may refer to the inner tasks of one that it reads.
"""

import operator
from typing import Any

import numpy as np
from dask.task_spec import List, Task, TaskRef

from tflo.connect.dask import marking, shards
from tflo.connect.dask.marking import Progress
from tflo.extras import require

Expr = require("dask.dataframe.dask_expr._expr", "dask").Expr


class _Stage(Expr):  # type: ignore[misc, valid-type]
    def _divisions(self) -> tuple[None, ...]:
        return (None,) * (int(self.frame.npartitions) + 1)

    def part(self, index: int, role: str = "") -> TaskRef:
        """One of the stage's partitions, or what an inner task makes for it."""
        return TaskRef((role + self._name, index))

    def _layer(self) -> dict[Any, Any]:
        return {task.key: task for index in range(self.npartitions) for task in self._tasks(index)}

    def _tasks(self, index: int) -> list[Any]:
        raise NotImplementedError


class Marked(_Stage):
    """The input, with the columns that `marking` adds."""

    _parameters = ["frame", "job"]  # noqa: RUF012

    @property
    def _meta(self) -> Any:
        marks = {marking.DIGEST: np.int32(0), marking.PLACE: np.int64(0)}
        return self.frame._meta.assign(**marks)

    def progress(self, partitions: int) -> Any:
        """The stream's progress after so many partitions."""
        return self.part(partitions - 1, "progress-") if partitions else Progress()

    def _tasks(self, index: int) -> list[Any]:
        job, partition = self.job, TaskRef((self.frame._name, index))
        before, after = self.progress(index), self.progress(index + 1).key
        marked = Task(self.part(index).key, marking.mark, job, partition, before)
        if job.refuses_jumps:
            return [marked, Task(after, marking.advance, job, partition, before)]
        own = self.part(index, "measure-")
        measured = Task(own.key, marking.measure, job, partition)
        return [marked, measured, Task(after, Progress.then, before, own)]


class Stepped(_Stage):
    """The result: a partition for each of the shuffled `frame`."""

    _parameters = ["frame", "marked", "job", "meta"]  # noqa: RUF012

    @property
    def _meta(self) -> Any:
        return self.meta

    def _tasks(self, index: int) -> list[Any]:
        shard, both = TaskRef((self.frame._name, index)), self.part(index, "run-")
        end = self.marked.progress(self.marked.npartitions)
        return [
            Task(both.key, shards.run, self.job, shard, end, self.meta),
            Task(self.part(index).key, operator.getitem, both, 0),
            Task(self.part(index, "snapshot-").key, operator.getitem, both, 1),
        ]


class Snapshots(_Stage):
    """A scalar: the list of a `Stepped` frame's snapshots."""

    _parameters = ["frame"]  # noqa: RUF012
    _meta = b""

    def _divisions(self) -> tuple[None, ...]:
        return None, None

    def _tasks(self, index: int) -> list[Any]:
        each = (self.frame.part(shard, "snapshot-") for shard in range(self.frame.npartitions))
        return [Task(self.part(index).key, list, List(*each))]
