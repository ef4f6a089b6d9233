"""Numbers of any Python type as the floats that the engine computes with."""

import math
import numbers
from decimal import Decimal
from typing import Any

import numpy as np

from tflo.engine.python_values import EXACT_UP_TO, is_missing
from tflo.errors import INEXACT


def plain_number(value: Any, rounds: bool = True) -> float | None:
    """A number of any type as a float, or None for a missing one.

    Raises a TypeError for anything else, and unless it `rounds`, a ValueError for a whole number
    that the float would not equal.
    """
    if is_missing(value):
        return None
    if isinstance(value, np.timedelta64) or not isinstance(
        value, numbers.Real | Decimal | np.bool_
    ):
        hint = ". Convert it first, or read text with t.field"
        raise TypeError(f"a number belongs there{hint if isinstance(value, str | bytes) else ''}")
    try:
        number = float(value)
    except OverflowError:  # It is as unusable as infinity, and gives the same `DomainError`.
        return math.inf
    whole: Any = value
    if not rounds and EXACT_UP_TO <= abs(number) < math.inf and whole == int(whole) != int(number):
        raise ValueError(INEXACT)
    return number
