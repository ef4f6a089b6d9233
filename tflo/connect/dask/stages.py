"""The stages on either side of the shuffle, as Dask expressions.

No stage is blockwise, so Dask neither fuses them nor prunes their input. That matters because a
partition depends on all earlier ones, and a stage refers to the inner tasks of the one before it.
"""

import operator
from typing import Any

import numpy as np
from dask.task_spec import List, Task, TaskRef

from tflo.connect.dask import dtypes
from tflo.extras import require
from tflo.runner.partitions import KEY_HASH, PLACE, PartitionedRun, StreamPrefix

Expr = require("dask.dataframe.dask_expr._expr", "dask").Expr


class Stage(Expr):  # type: ignore[misc, valid-type]
    """An expression with some tasks for each partition of its `frame`."""

    def _divisions(self) -> tuple[None, ...]:
        return (None,) * (int(self.frame.npartitions) + 1)

    def part(self, index: int, role: str = "") -> TaskRef:
        """Refer to one of the stage's partitions or, with `role`, to an inner task for it."""
        return TaskRef((role + self._name, index))

    def _layer(self) -> dict[Any, Any]:
        return {task.key: task for index in range(self.npartitions) for task in self._tasks(index)}

    def _tasks(self, index: int) -> list[Any]:
        raise NotImplementedError


class Marked(Stage):
    """The input, with the columns that `PartitionedRun.mark` adds."""

    _parameters = ["frame", "run"]  # noqa: RUF012

    @property
    def _meta(self) -> Any:
        return self.frame._meta.assign(**{KEY_HASH: np.int32(0), PLACE: np.int64(0)})

    def prefix(self, partitions: int) -> Any:
        """The `StreamPrefix` of the first partitions, or a reference to the task that gives it."""
        return self.part(partitions - 1, "prefix-") if partitions else StreamPrefix()

    def _tasks(self, index: int) -> list[Any]:
        run, partition = self.run, TaskRef((self.frame._name, index))
        before, after = self.prefix(index), self.prefix(index + 1).key
        marked = Task(self.part(index).key, PartitionedRun.mark, run, partition, before)
        if run.is_sequential:
            return [marked, Task(after, PartitionedRun.extend, run, partition, before)]
        own = self.part(index, "measure-")
        measured = Task(own.key, PartitionedRun.measure, run, partition)
        return [marked, measured, Task(after, StreamPrefix.then, before, own)]


class Stepped(Stage):
    """The result, with one partition for each shard of the shuffled `frame`."""

    _parameters = ["frame", "marked", "run", "meta"]  # noqa: RUF012

    @property
    def _meta(self) -> Any:
        return self.meta

    def snapshots(self) -> list[TaskRef]:
        """Refer to each shard's snapshot."""
        return [self.part(shard, "snapshot-") for shard in range(self.npartitions)]

    def _tasks(self, index: int) -> list[Any]:
        shard, both = TaskRef((self.frame._name, index)), self.part(index, "run-")
        whole = self.marked.prefix(self.marked.npartitions)
        return [
            Task(both.key, _run_shard, self.run, shard, whole, self.meta),
            Task(self.part(index).key, operator.getitem, both, 0),
            Task(self.part(index, "snapshot-").key, operator.getitem, both, 1),
        ]


def _run_shard(run: PartitionedRun, shard: Any, whole: StreamPrefix, meta: Any) -> tuple[Any, Any]:
    rows, snapshot = run.run_shard(shard, whole)
    return dtypes.conformed(rows, meta), snapshot


class Snapshots(Stage):
    """A scalar: the list of the snapshots that a run's result ends with."""

    _parameters = ["frame"]  # noqa: RUF012
    _meta = b""

    def _divisions(self) -> tuple[None, ...]:
        return None, None

    def _tasks(self, index: int) -> list[Any]:
        return [Task(self.part(index).key, list, List(*self.frame.snapshots()))]
