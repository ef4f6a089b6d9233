"""Numbers of any Python type as the floats that the engine computes with."""

import numbers
from decimal import Decimal

import numpy as np

from tflo.engine.python_values import is_missing


def plain_number(value: object) -> float | None:
    """A number of any type as a float. Raises a TypeError for anything else."""
    if is_missing(value):
        return None
    if isinstance(value, np.timedelta64) or not isinstance(
        value, numbers.Real | Decimal | np.bool_
    ):
        hint = ". Convert it first, or read text with t.field"
        raise TypeError(f"a number belongs there{hint if isinstance(value, str | bytes) else ''}")
    try:
        return float(value)
    except OverflowError:
        return float("inf")
