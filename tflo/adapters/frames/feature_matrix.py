"""A graph's results as the 2-D array of floats that a model takes."""

from collections.abc import Sequence

import numpy as np

from tflo.adapters.frames.libraries import table_of
from tflo.errors import FieldError
from tflo.native.arrays import Floats
from tflo.plan.fields import Field
from tflo.plan.node import CONDITION, NUMBER
from tflo.plan.plan import Plan
from tflo.rows import NO_FEATURE, Row


def feature_names(plan: Plan) -> list[str]:
    """The outputs' names, in order. Each output must be a number or a condition."""
    for name, node in zip(plan.shape.names, plan.outputs, strict=True):
        if node.kind not in (NUMBER, CONDITION):
            raise TypeError(f"The output {name!r} is a {node.kind.name}. {NO_FEATURE}")
    return list(plan.shape.names)


def matrix_of(plan: Plan, result: object) -> Floats:
    """A result frame, a row or a list of rows as an array with a column for each output."""
    names = feature_names(plan)
    if isinstance(result, Sequence):
        return _of_rows(names, [result] if isinstance(result, Row) else result)
    table = table_of(result, 0)
    if missing := [name for name in names if name not in table.all_names]:
        raise FieldError(
            f"The frame has no column for the output {missing[0]!r}. "
            "Give matrix what this graph's run or peek returned."
        )
    return np.stack([table.column(Field(name)).numbers() for name in names], axis=1)


def _of_rows(names: list[str], rows: Sequence[object]) -> Floats:
    matrix = np.empty((len(rows), len(names)))
    for index, row in enumerate(rows):
        if not isinstance(row, Row):
            raise TypeError(f"matrix takes a result frame or rows, but got a {type(row).__name__}.")
        vector = row.vector()
        if len(vector) != len(names) or (isinstance(row.value, dict) and list(row.value) != names):
            raise ValueError(f"Row {index} is of another graph: its outputs are not {names}.")
        matrix[index] = vector
    return matrix
