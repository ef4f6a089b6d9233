"""The types of a result's columns, which Dask needs before there is any data."""

import contextlib
from typing import Any

import pandas as pd

from tflo.runner.job import Job
from tflo.runner.schema import Schema


def result_meta(job: Job, empty: Any, reasons: bool) -> Any:
    """An empty result whose column types can hold the result of any records.

    A column that a user's function fills has the type `object`.
    """
    schema, time = job.schema, job.schema.time
    computes_times = not schema.row_for_row and time is not None and time in empty.columns
    widened = (
        empty.assign(**{str(time): _widened(schema, empty[time])}) if computes_times else empty
    )
    meta = job.compile().run(widened, reasons=reasons, flush=True)
    if computes_times and schema.drops_late and meta[time].dtype == "int64":
        is_nullable = isinstance(empty[time].dtype, pd.api.extensions.ExtensionDtype)
        meta = meta.astype({time: "Int64"}) if is_nullable else meta
    for name, source in schema.outputs.items():
        if source is not None and _is_text(empty[source].dtype):
            meta[name] = meta[name].astype(pd.Series([""]).dtype)
    return meta


def _is_text(dtype: Any) -> bool:
    return bool(pd.api.types.is_string_dtype(dtype) and not pd.api.types.is_object_dtype(dtype))


def _widened(schema: Schema, column: Any) -> Any:
    """An empty column of times, in a finer type if timers can fire between its own values."""
    if pd.api.types.is_integer_dtype(column.dtype):
        return column.astype(float) if schema.fires_between(max(schema.time_unit, 1)) else column
    unit = column.dtype.kind == "M" and getattr(column.dt, "unit", None)
    if unit and schema.fires_between(pd.Timedelta(1, unit).value):
        return column.dt.as_unit("ns")
    return column


def conformed(rows: Any, meta: Any) -> Any:
    """Cast a shard's result to the declared types, wherever they hold its values exactly."""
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
