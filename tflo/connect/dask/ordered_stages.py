"""The Dask expressions that run a stream's partitions in order, through one graph."""

import functools
import itertools
import operator
from collections.abc import Mapping
from typing import Any

import dask
import pandas as pd
from dask.dataframe.dispatch import concat
from dask.task_spec import List, Task, TaskRef

from tflo.connect.dask import dtypes
from tflo.connect.dask.stages import Stage
from tflo.runner.ordered_run import OrderedRun, side_partitions


def in_order(
    run: OrderedRun, frame: Any, sources: Mapping[str, Any], queries: Any, meta: Any
) -> "Ordered":
    """The result of a run over Dask frames. `queries` is None or has one partition."""
    measured: dict[str | None, Any] = {n: one for n, one in sources.items() if one.npartitions > 1}
    if measured:
        # The optimizer may change a frame's partitions, so it goes before the measuring.
        measured = {name: one.optimize() for name, one in (measured | {None: frame}).items()}
    sides = (measured.get(name, side).expr for name, side in sources.items())
    main, asked = measured.get(None, frame).expr, None if queries is None else queries.expr
    return Ordered(main, asked, run, meta, tuple(sources), Timeline(run, measured), *sides)


class Timeline:
    """Finds where in time the partitions end, so that a step waits only for those that it needs.

    That takes a pass over `frames`: the side sources that have several partitions and, under None,
    the main one.
    """

    def __init__(self, run: OrderedRun, frames: Mapping[str | None, Any]) -> None:
        self._run, self._frames = run, frames

    def __dask_tokenize__(self) -> object:
        return [frame._name for frame in self._frames.values()]

    @functools.cached_property
    def ends(self) -> dict[str | None, list[int]]:
        """By source, the latest time up to the end of each partition."""
        measured = [
            frame.map_partitions(_latest_in, self._run, name, meta=(None, "int64"))
            for name, frame in self._frames.items()
        ]
        latest = dask.compute(*measured)  # type: ignore[attr-defined, no-untyped-call]
        ends = (list(itertools.accumulate(each.tolist(), max)) for each in latest)
        return dict(zip(self._frames, ends, strict=True))


def _latest_in(partition: Any, run: OrderedRun, source: str | None) -> Any:
    return pd.Series([run.latest_in(partition, source)], dtype="int64")


class Ordered(Stage):
    """The result, with one partition for each of `frame`'s. The side sources are further operands.

    `queries` is None or has one partition. `ends` is a `Timeline` until Dask plans the work.
    """

    _parameters = ["frame", "queries", "run", "meta", "names", "ends"]  # noqa: RUF012

    @property
    def _meta(self) -> Any:
        return self.meta

    def _lower(self) -> Any:
        if isinstance(self.ends, Timeline):
            return self.substitute_parameters({"ends": self.ends.ends})
        return None

    def snapshots(self) -> list[TaskRef]:
        """Refer to the one snapshot that the run ends with."""
        return [self.part(self.npartitions - 1, "state-")]

    def _layer(self) -> dict[Any, Any]:
        layer = super()._layer()
        for number, side in enumerate(self.operands[len(self._parameters) :]):
            name = self.names[number]
            for index in range(side.npartitions):
                key, before = self._side(number, index).key, self.ends.get(name, [])[:index][-1:]
                partition = TaskRef((side._name, index))
                layer[key] = Task(
                    key, OrderedRun.side_partition, self.run, partition, name, *before
                )
        return layer

    def _side(self, number: int, index: int) -> TaskRef:
        return self.part(index, f"side{number}-")

    def _tasks(self, index: int) -> list[Any]:
        sides, ends = [], self.ends
        for number, name in enumerate(self.names):
            needed = side_partitions(index, ends[None], ends[name]) if name in ends else [0]
            sides.append(List(*(self._side(number, each) for each in needed)))
        before = self.part(index - 1, "state-") if index else None
        queries = None if self.queries is None else TaskRef((self.queries._name, 0))
        inputs = before, TaskRef((self.frame._name, index)), List(*sides), queries
        both, is_last = self.part(index, "run-"), index == self.npartitions - 1
        step = functools.partial(_step, names=self.names, meta=self.meta, is_last=is_last)
        return [
            Task(both.key, step, self.run, *inputs),
            Task(self.part(index).key, operator.getitem, both, 0),
            Task(self.part(index, "state-").key, operator.getitem, both, 1),
        ]


def _step(
    run: OrderedRun,
    before: Any,
    partition: Any,
    sides: list[Any],
    queries: Any,
    *,
    names: tuple[str, ...],
    meta: Any,
    is_last: bool,
) -> tuple[Any, Any]:
    sources = dict(zip(names, sides, strict=True))
    results, state = run.step(before, partition, sources, queries, is_last)
    rows = [dtypes.conformed(each, meta) for each in results if len(each)]
    return concat(rows or [meta], uniform=True), state  # type: ignore[no-untyped-call]
