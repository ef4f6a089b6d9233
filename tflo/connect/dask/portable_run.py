"""Carries a run's definition to Dask's workers."""

import contextlib
import functools
import pickle
import uuid
from typing import Any

import cloudpickle

from tflo.runner.job import Job
from tflo.runner.ordered_run import OrderedRun
from tflo.runner.partitions import PartitionedRun
from tflo.runner.split_run import SplitRun


class PortableRun(SplitRun):
    """An argument of every task. A process unpickles it, and so calls `build`, only once."""

    def __init__(self, job: Job, **settings: Any) -> None:
        super().__init__(job, **settings)
        self._token = uuid.uuid4().hex
        # Pickle now, since what `build` captures may change. Threads need no pickle, so a failure
        # is raised only when Dask asks for one.
        with contextlib.suppress(Exception):
            _ = self._pickled

    @functools.cached_property
    def _pickled(self) -> bytes:
        return bytes(cloudpickle.dumps(vars(self)))

    def __dask_tokenize__(self) -> str:
        return self._token

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (type(self), self._pickled)


class PortablePartitionedRun(PortableRun, PartitionedRun):
    """A run whose keys are shuffled into shards."""


class PortableOrderedRun(PortableRun, OrderedRun):
    """A run whose partitions go through one graph in order."""


@functools.lru_cache(maxsize=16)
def _received(kind: type[PortableRun], pickled: bytes) -> PortableRun:
    """Load the pickle inside a task's own pickle, which is as trusted as any task of Dask's."""
    run = kind.__new__(kind)
    vars(run).update(pickle.loads(pickled), _pickled=pickled)
    return run
