"""Making and reading frames of each library."""

import math

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

FRAME_TYPES = {"polars": pl.DataFrame, "pandas": pd.DataFrame, "arrow": pa.Table, "numpy": dict}
LIBRARIES = list(FRAME_TYPES)
COLUMN_TYPES = {"k": pa.string(), "ts": pa.int64(), "x": pa.float64(), "c": pa.float64()}


def make_frame(library, **columns):
    """A frame from lists or Arrow arrays. The usual columns keep their type when empty."""
    table = pa.table(
        {
            name: pa.array(values, COLUMN_TYPES.get(name)) if isinstance(values, list) else values
            for name, values in columns.items()
        }
    )
    if library == "polars":
        return pl.from_arrow(table)
    if library == "pandas":
        return table.to_pandas()
    if library == "numpy":
        return {name: table[name].to_numpy() for name in table.column_names}
    return table


def frame_of(library, records, names=tuple(COLUMN_TYPES)):
    return make_frame(library, **{name: [record[name] for record in records] for name in names})


def columns_of(frame):
    """Each column as a list, with None for null. Only NumPy-backed columns may say it as NaN."""
    if isinstance(frame, pl.DataFrame):
        return frame.to_dict(as_series=False)
    if isinstance(frame, pa.Table):
        return frame.to_pydict()
    return {name: [nan_to_none(v) for v in values.tolist()] for name, values in frame.items()}


def nan_to_none(value):
    is_nan = isinstance(value, float | np.floating) and math.isnan(value)
    return None if is_nan or value is pd.NA or value is pd.NaT else value
