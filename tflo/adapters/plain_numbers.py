"""Converts numbers of any Python type to the floats that the engine computes with."""

import math
import numbers
from datetime import timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from tflo.durations import UNITS, length_of
from tflo.engine.python_values import EXACT_UP_TO, is_missing
from tflo.errors import INEXACT


def plain_number(value: Any, rounds: bool = True) -> float | None:
    """A number of any type as a float, or None for a missing value. A duration is in seconds.

    Anything else raises a TypeError. Unless `rounds` is true, a whole number that a float cannot
    hold exactly raises a ValueError.
    """
    if is_missing(value):
        return None
    if isinstance(value, timedelta | np.timedelta64):
        return length_of(value, "its length") / UNITS["s"]
    if not isinstance(value, numbers.Real | Decimal | np.bool_):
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
