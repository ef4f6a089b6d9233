"""`frame.tflo` for a Dask DataFrame."""

from typing import Any, NamedTuple, Unpack

import dask
import numpy as np
from dask.dataframe.api import new_collection  # type: ignore[attr-defined]

from tflo.connect.dask import dtypes
from tflo.connect.dask.portable_run import PortableRun
from tflo.connect.dask.stages import Marked, Snapshots, Stepped
from tflo.graph import Build
from tflo.options import GraphOptions
from tflo.runner.job import Job
from tflo.runner.partitions import KEY_HASH, MARKS

_MOST_PIECES = 1024
"""Up to this many pairs of a partition and a shard, a task for each is the fastest shuffle."""


class Backfill(NamedTuple):
    """Two lazy results that share their work when one `dask.compute` is given both."""

    rows: Any
    """A Dask DataFrame with the rows of `graph.run(frame)`."""
    snapshots: Any
    """Computes to a list of snapshots with no key in common, for `graph.restore`."""


class DaskAccessor:
    """`frame.tflo`, which `tflo.dask` registers.

    The stream is the frame's partitions, one after the other. `shards` is the number of groups that
    the keys are divided into. By default there are as many as there are partitions.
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
        return new_collection(self._stepped(build, options, shards, reasons=reasons, flush=True))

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
        stepped = self._stepped(build, options, shards, reasons=reasons, flush=False, cursor=cursor)
        return Backfill(new_collection(stepped), new_collection(Snapshots(stepped)))

    def _stepped(
        self, build: Build, options: GraphOptions, shards: int | None, **settings: Any
    ) -> Stepped:
        if shards is not None and (type(shards) is not int or shards < 1):
            raise ValueError(f"shards must be an int of at least 1, but is {shards!r}.")
        if taken := set(MARKS).intersection(self._frame.columns):
            raise ValueError(f"tflo needs the column name {min(taken)!r}. Rename that column.")
        options.setdefault("threads", 1)  # Dask already gives each core a task.
        run, frame = PortableRun(Job(build, options), **settings), self._frame
        schema, meta = run.job.schema, dtypes.result_meta(run.job, frame._meta, run.reasons)
        if schema.columns is not None:
            frame = frame[[name for name in frame.columns if name in schema.columns]]
        marked = Marked(frame.expr, run)
        shards = (shards or frame.npartitions) if schema.keys else 1
        return Stepped(_shuffled(new_collection(marked), shards).expr, marked, run, meta)


def _shuffled(marked: Any, shards: int) -> Any:
    if shards == 1:
        return marked.repartition(npartitions=1)
    method = dask.config.get("dataframe.shuffle.method", None)
    # The peer-to-peer shuffle goes through Arrow, which changes or refuses Python objects.
    has_objects = any(dtype == np.object_ for dtype in (*marked.dtypes, marked.index.dtype))
    if has_objects or (method is None and marked.npartitions * shards <= _MOST_PIECES):
        method = "tasks"
    return marked.shuffle(KEY_HASH, npartitions=shards, shuffle_method=method)
