"""How compiled code represents values.

Every value is one float: a number, 0 or 1 for a condition, a dictionary code for a label. An
absent value is a NaN that carries the `Absent` member in its low bits, so `x != x` tests for one.
In compiled code, `Absent.WarmingUp` is such a float.
"""

# mypy: allow-untyped-decorators

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending
from numba.core import imputils, types
from numba.core.typing import templates
from numpy.typing import NDArray

from tflo.absent import TAG, Absent, AbsentClass, encode
from tflo.native.jit import native
from tflo.native.memory import bits_of, float_of, unlikely

REASON_MASK = 7
REASONS: tuple[Absent | None, ...] = (None, *Absent, None)
"""What each reason, the low bits of an absent value, stands for."""


NOT_YET = encode(Absent.WarmingUp)
"""The initial value of a state field that has not seen a sample yet."""
NO_TICK = float(np.int64(TAG | REASON_MASK).view(np.float64))
"""The value of an output in a row where it did not tick."""


def reasons_of(values: NDArray[np.float64]) -> NDArray[np.int64]:
    """For each value an index into `REASONS`."""
    return np.where(np.isnan(values), values.view(np.int64) & REASON_MASK, 0)


class _AbsentType(types.Dummy):  # type: ignore[misc]
    pass


extending.register_model(_AbsentType)(extending.models.OpaqueModel)
extending.typeof_impl.register(AbsentClass)(lambda value, context: _AbsentType("Absent"))


@templates.infer_getattr
class _Members(templates.AttributeTemplate):  # type: ignore[misc]
    key = _AbsentType

    def generic_resolve(self, kind: Any, name: str) -> Any:
        return types.float64 if name in Absent.__members__ else None


@imputils.lower_getattr_generic(_AbsentType)
def _member(context: Any, builder: Any, kind: Any, value: Any, name: str) -> Any:
    return builder.bitcast(ir.IntType(64)(TAG | Absent[name].value), ir.DoubleType())


Value = Any
"""What a kernel returns: a number, or a member of `Absent`."""


@native
def no_tick() -> float:
    """`NO_TICK`. As a constant it would lose its bits on the way through the compiler."""
    tagged: float = float_of(TAG | REASON_MASK)
    return tagged


@native
def from_input(x: float) -> Value:
    """An input number as a value: NaN becomes `Missing`, and infinity a `DomainError`."""
    if unlikely(not abs(x) < math.inf):
        return Absent.Missing if x != x else Absent.DomainError
    return x


@native
def from_result(result: float) -> Value:
    """A kernel's result as a value: never infinite, and no NaN without a reason."""
    x = np.float64(result)
    if unlikely(not abs(x) < math.inf) and bits_of(x) & ~REASON_MASK != TAG:
        return Absent.DomainError
    return x
