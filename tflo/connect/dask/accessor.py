"""`frame.tflo` for a Dask DataFrame."""

from typing import Any, NamedTuple, Unpack

import dask
import numpy as np
from dask.dataframe.api import new_collection  # type: ignore[attr-defined]

from tflo.adapters.frames.result_frame import check_titles
from tflo.connect.dask import dtypes, marking
from tflo.connect.dask.jobs import Job
from tflo.connect.dask.stages import Marked, Snapshots, Stepped
from tflo.graph import Build
from tflo.options import GraphOptions
from tflo.plan.plan import Plan

_MOST_PIECES = 1024
"""Up to so many pairs of a partition and a shard, a task for each is the fastest shuffle."""


class Backfill(NamedTuple):
    """Two lazy results that share their work when one `dask.compute` is given both."""

    rows: Any
    """A Dask DataFrame with the rows of `graph.run(frame)`."""
    snapshots: Any
    """Computes to a list of snapshots with no key in common, for `graph.restore`."""


class Accessor:
    """`frame.tflo`, which `tflo.dask` registers.

    The stream is the frame's partitions, one after the other. `shards` is into how many parts the
    keys are divided: by default, as many as there are partitions.
    """

    def __init__(self, frame: Any) -> None:
        self._frame = frame

    def __call__(
        self,
        build: Build,
        *,
        reasons: bool = False,
        shards: int | None = None,
        **options: Unpack[GraphOptions],
    ) -> Any:
        """A lazy frame with the rows of a pandas frame's `.tflo`, in any order."""
        return new_collection(self._stepped(Job(build, options, reasons, flush=True), shards))

    def backfill(
        self,
        build: Build,
        *,
        cursor: object = None,
        reasons: bool = False,
        shards: int | None = None,
        **options: Unpack[GraphOptions],
    ) -> Backfill:
        """Run with no flush, and keep the state. Each snapshot holds `cursor`."""
        stepped = self._stepped(Job(build, options, reasons, flush=False, cursor=cursor), shards)
        return Backfill(new_collection(stepped), new_collection(Snapshots(stepped)))

    def _stepped(self, job: Job, shards: int | None) -> Stepped:
        if shards is not None and (type(shards) is not int or shards < 1):
            raise ValueError(f"shards must be an int of at least 1, but is {shards!r}.")
        if taken := set(marking.MARKS).intersection(self._frame.columns):
            raise ValueError(f"tflo needs the column name {min(taken)!r}. Rename that column.")
        check_titles(job.plan, job.reasons)
        meta = dtypes.result_meta(job, self._frame._meta)
        frame = _needed(self._frame, job.plan)
        marked = Marked(frame.expr, job)
        shards = (shards or frame.npartitions) if job.plan.key_fields else 1
        return Stepped(_shuffled(new_collection(marked), shards).expr, marked, job, meta)


def _needed(frame: Any, plan: Plan) -> Any:
    """Only the columns that are read, unless some function is given whole records."""
    fields = [*plan.key_fields, *(source.field for source in plan.inputs)]
    fields += [plan.timestamp.field] if plan.timestamp else []
    names = [name for field in fields for name in field.reads or [field.source]]
    if plan.keeps_records or plan.options.on_late or any(map(callable, names)):
        return frame
    return frame[[name for name in frame.columns if name in names]]


def _shuffled(marked: Any, shards: int) -> Any:
    if shards == 1:
        return marked.repartition(npartitions=1)
    method = dask.config.get("dataframe.shuffle.method", None)
    # The peer-to-peer shuffle goes through Arrow, which changes or refuses Python objects.
    has_objects = any(dtype == np.object_ for dtype in (*marked.dtypes, marked.index.dtype))
    if has_objects or (method is None and marked.npartitions * shards <= _MOST_PIECES):
        method = "tasks"
    return marked.shuffle(marking.DIGEST, npartitions=shards, shuffle_method=method)
