"""The types of a result's columns, which Dask needs before there is any data."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from tflo.runner.schema import Schema
from tflo.runner.split_run import SplitRun


def result_meta(run: SplitRun, empty: Any, sources: Mapping[str, Any], queries: Any) -> Any:
    """An empty result whose column types can hold the result of any records.

    The arguments are empty frames. A column that a user's function fills has the type `object`.
    """
    schema, time = run.job.schema, run.job.schema.main.time
    has_other_rows = not schema.row_for_row and queries is None
    computes_times = has_other_rows and time is not None and time in empty.columns
    widened = (
        empty.assign(**{str(time): _widened(schema, empty[time])}) if computes_times else empty
    )
    options: Any = {"keep": run.keep, "inclusive": run.inclusive, "reasons": run.reasons}
    meta = run.job.compile().run(widened, sources=sources, at=queries, flush=True, **options)
    if computes_times and schema.drops_late and meta[time].dtype == "int64":
        is_nullable = isinstance(empty[time].dtype, pd.api.extensions.ExtensionDtype)
        meta = meta.astype({time: "Int64"}) if is_nullable else meta
    if run.keep and not schema.gives_values:  # Kept columns are null in a timer's row.
        others = {*schema.outputs, *schema.keys, time}
        for name in (name for name in meta if name in empty and name not in others):
            if isinstance(dtype := meta[name].dtype, np.dtype) and dtype.kind in "iub":
                meta[name] = meta[name].convert_dtypes()
    for name, label in schema.outputs.items():
        frame = label and (empty if label[0] is None else sources.get(label[0]))
        if label and frame is not None and _is_text(frame[label[1]].dtype):
            meta[name] = meta[name].astype(pd.Series([""]).dtype)
    return meta


def _is_text(dtype: Any) -> bool:
    return bool(pd.api.types.is_string_dtype(dtype) and not pd.api.types.is_object_dtype(dtype))


def _widened(schema: Schema, column: Any) -> Any:
    """An empty column of times, in a finer type if timers can fire between its own values."""
    if pd.api.types.is_integer_dtype(column.dtype):
        return (
            column.astype(float) if schema.fires_between(max(schema.main.time_unit, 1)) else column
        )
    unit = column.dtype.kind == "M" and getattr(column.dt, "unit", None)
    if unit and schema.fires_between(pd.Timedelta(1, unit).value):
        return column.dt.as_unit("ns")
    return column


def conformed(rows: Any, meta: Any) -> Any:
    """Cast a task's result to the declared types, wherever they hold its values exactly."""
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
