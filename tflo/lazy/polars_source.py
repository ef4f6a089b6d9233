"""A graph over a Polars `LazyFrame`, as another `LazyFrame`. Each collect runs a new graph."""

import copy
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from datetime import date
from typing import Any
from uuid import UUID

import polars as pl
from polars.io.plugins import register_io_source

from tflo.adapters import times
from tflo.adapters.frames.libraries import table_of
from tflo.adapters.read_fields import read_fields
from tflo.durations import UNITS
from tflo.errors import GraphStateError
from tflo.lazy.batched_run import BatchedRun, check_inputs, collected
from tflo.lazy.inputs import ArrowStream, lazy_input
from tflo.plan.inputs import Input, label_sources
from tflo.plan.node import Span
from tflo.plan.plan import Plan

_SAMPLE_ROWS = 1000
_LABEL_TYPES = {
    str: pl.String(),
    int: pl.Int64(),
    bool: pl.Boolean(),
    date: pl.Date(),
    UUID: pl.Object(),
}


def _family(dtype: Any) -> tuple[bool, bool]:
    """Whether a type, or that of a list's items, is numeric, and whether it is temporal."""
    dtype = dtype.inner if isinstance(dtype, pl.List) else dtype
    return dtype.is_numeric(), dtype.is_temporal()


class PolarsSource:
    """Gives Polars the rows of a graph. `options` are those of `run`, other than `flush`."""

    def __init__(
        self, new_graph: Callable[[Plan], Any], plan: Plan, frame: pl.LazyFrame, **options: Any
    ) -> None:
        self._new_graph, self._plan, self._frame, self._options = new_graph, plan, frame, options
        at, sides = options["at"], options["sources"] or {}
        check_inputs(plan, options["sources"], at)
        if at is not None and not isinstance(at, pl.LazyFrame):
            options["at"] = pl.DataFrame(collected(at), nan_to_null=True)
        self._streams = [n for n, one in sides.items() if isinstance(lazy_input(one), ArrowStream)]
        self._collects = itertools.count()
        self._schema = self._result_schema()

    def lazy_frame(self) -> pl.LazyFrame:
        """The result."""
        return register_io_source(self._scan, schema=self._schema)

    def _result_schema(self) -> pl.Schema:
        """The types of a run on no rows or, if users' functions decide any, on the first few."""
        plan, at = copy.copy(self._plan), self._options["at"]
        plan.options = dataclasses.replace(plan.options, on_late=None)
        calls_python = read_fields(plan, None) is None
        sample = (
            self._frame.head(_SAMPLE_ROWS) if calls_python and at is None else self._frame.clear()
        )
        options = self._options | {"sources": None, "progress": False, "flush": True}
        if at is not None:
            options["at"] = at.lazy().clear().collect()
        rows = sample.collect().with_columns(self._finer_time())
        result: pl.DataFrame = self._new_graph(plan).run(rows, **options)
        return pl.Schema({**result.schema, **self._label_types()})

    def _label_types(self) -> dict[str, pl.DataType]:
        """The type of each output of labels, from the column of the input that it shows."""
        plan, inputs = self._plan, {None: self._frame, **(self._options["sources"] or {})}
        types: dict[str, pl.DataType] = {}
        for name, node in zip(plan.shape.names, plan.defined_outputs, strict=True):
            leaf = next((one.op for one in label_sources(node)), None)
            if not isinstance(leaf, Input) or not isinstance(leaf.field.source, str):
                continue
            frame = inputs.get(leaf.origin.name if leaf.origin else None, {})
            table = table_of(lazy.no_rows() if (lazy := lazy_input(frame)) else frame, 0)
            if table.has(leaf.field):
                kind = _LABEL_TYPES[table.column(leaf.field).label_type()]
                types[name] = pl.List(kind) if node.kind.item else kind
        return types

    def _finer_time(self) -> list[pl.Expr]:
        """A cast of the time column, if a timer may fire between two of the times that it holds."""
        plan, schema = self._plan, self._frame.collect_schema()
        name = plan.timestamp.field.source if plan.timestamp and plan.has_timers else None
        if not isinstance(name, str) or name not in schema or self._options["at"] is not None:
            return []
        spans = [
            a.nanoseconds for node in plan.definition for a in node.args if isinstance(a, Span)
        ]
        kind, step = schema[name], math.gcd(*spans)
        if kind.is_integer() and step % max(times.scale_of(plan), 1):
            return [pl.nth(schema.names().index(name)).cast(pl.Float64)]
        unit = "d" if kind == pl.Date else getattr(kind, "time_unit", "ns")
        is_local_day = unit == "d" and times.zone_of(plan)  # It need not have 24 hours.
        if step % UNITS[unit] or (step and is_local_day):
            zone = getattr(kind, "time_zone", None)
            finer = pl.Duration("ns") if kind == pl.Duration else pl.Datetime("ns", zone)
            return [pl.nth(schema.names().index(name)).cast(finer)]
        return []

    def _scan(
        self, columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        """Apply Polars' limit, predicate and projection to the results, and never to the input."""
        if next(self._collects) and self._streams:
            raise GraphStateError(
                f"The source {self._streams[0]!r} is a RecordBatchReader, which an earlier collect "
                "has used up. Give a dataset, a LazyFrame or a frame to collect more than once."
            )
        left = math.inf if limit is None else limit
        options = self._options | {"keep": self._needed(columns, predicate)}
        for part in BatchedRun(
            self._new_graph(self._plan), self._frame, flush=True, **options
        ).parts():
            rows = self._conformed(part.head(int(min(left, len(part)))))
            left -= len(rows)
            rows = rows if predicate is None else rows.filter(predicate)
            yield rows if columns is None else rows[columns]
            if not left:
                return

    def _needed(self, columns: list[str] | None, predicate: pl.Expr | None) -> Any:
        """The value of `keep` that leaves out the columns that the rest of the query ignores."""
        keep = self._options["keep"]
        if columns is None or not keep or self._options["at"] is not None:
            return keep
        used = {*columns, *(() if predicate is None else predicate.meta.root_names())}
        asked = (
            self._frame.collect_schema()
            if keep is True
            else [keep]
            if isinstance(keep, str)
            else keep
        )
        return [name for name in asked if name in used]

    def _conformed(self, rows: pl.DataFrame) -> pl.DataFrame:
        """A batch of results in the types that Polars was promised."""
        for column in rows.get_columns():
            promised = self._schema[column.name]
            if column.dtype == promised:
                continue
            values = column.explode() if isinstance(column.dtype, pl.List) else column
            is_null = values.null_count() == len(values)
            cast = column.cast(promised, strict=False)
            is_alike = _family(column.dtype) == _family(promised)
            if not is_null and not (
                is_alike and cast.cast(column.dtype, strict=False).equals(column)
            ):
                raise TypeError(
                    f"The column {column.name!r} of the LazyFrame has the type {promised}, which "
                    f"cannot hold later results of the type {column.dtype}. Use "
                    "tflo.compile(build).run(frame, flush=True), which fits the type to the values."
                )
            rows = rows.with_columns(cast)
        return rows
