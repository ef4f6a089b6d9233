"""The types of a result's columns, which Dask needs before there is any data."""

import contextlib
from typing import Any

import pandas as pd

from tflo.adapters import times
from tflo.connect.dask.jobs import Job
from tflo.graph import Graph
from tflo.plan.inputs import field_of
from tflo.plan.node import LABEL, Node, Span
from tflo.plan.plan import Plan
from tflo_cep.operator import Matcher


def result_meta(job: Job, empty: Any) -> Any:
    """The result for no records, in types that hold that for any.

    What a user's function returns has the type `object`.
    """
    plan = job.plan
    time = plan.timestamp.field.source if plan.timestamp else None
    keeps_times = plan.row_for_row or not isinstance(time, str) or time not in empty.columns
    widened = empty if keeps_times else empty.assign(**{str(time): _widened(plan, empty[time])})
    meta = Graph(plan).run(widened, reasons=job.reasons, flush=True)
    if not keeps_times and plan.options.policy.name != "Error" and _holds_null(empty[time]):
        title = plan.timestamp and plan.timestamp.title
        meta = meta.astype({title: "Int64"}) if meta[title].dtype == "int64" else meta
    for name, node in zip(plan.shape.names, plan.outputs, strict=True):
        source = field_of(node) if node.kind is LABEL else None
        if isinstance(source, str) and _is_text(empty[source].dtype):
            meta[name] = meta[name].astype(pd.Series([""]).dtype)
    return meta


def _holds_null(column: Any) -> bool:
    return isinstance(column.dtype, pd.api.extensions.ExtensionDtype)


def _is_text(dtype: Any) -> bool:
    return bool(pd.api.types.is_string_dtype(dtype) and not pd.api.types.is_object_dtype(dtype))


def _widened(plan: Plan, column: Any) -> Any:
    """An empty column of times, in a finer type if timers can fall between those of its own."""
    spans = [span for node in plan.nodes if node.op.timers for span in _spans(node)]
    if pd.api.types.is_integer_dtype(column.dtype):
        unit = max(times.scale_of(plan), 1)
        return column.astype(float) if any(span % unit for span in spans) else column
    if column.dtype.kind == "M" and (name := getattr(column.dt, "unit", None)):
        unit = pd.Timedelta(1, name).value
        return column.dt.as_unit("ns") if any(span % unit for span in spans) else column
    return column


def _spans(node: Node) -> list[int]:
    if isinstance(node.op, Matcher):
        return [node.op.pattern.limit, *(step.within for step in node.op.pattern.steps)]
    return [arg.nanoseconds for arg in node.args if isinstance(arg, Span)]


def conformed(rows: Any, meta: Any) -> Any:
    """A shard's result in the declared types, wherever they hold its values exactly."""
    for name, dtype in meta.dtypes.items():
        column = rows[name]
        if column.dtype == dtype or isinstance(dtype, pd.CategoricalDtype):
            continue
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            cast = column.astype(dtype)
            if pd.api.types.is_object_dtype(dtype):
                rows[name] = cast.where(column.notna(), None)
            elif cast.astype(column.dtype).equals(column):
                rows[name] = cast
    return rows
