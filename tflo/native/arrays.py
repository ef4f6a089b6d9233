"""Converts NumPy arrays to addresses for compiled code, and addresses back to arrays."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Slots = NDArray[np.int32]
# NumPy's C interface fixes the place of an array's data pointer: right after the object's header.
_DATA_OFFSET = object.__basicsize__
_word_at = ctypes.c_int64.from_address


def address(array: NDArray[Any] | None) -> int:
    """The address of an array's data. The caller keeps the array alive."""
    if isinstance(array, np.ndarray):
        return _word_at(id(array) + _DATA_OFFSET).value
    if array is None:
        return 0
    raise TypeError(f"Only a NumPy array has an address, but got {type(array).__name__}.")


def addresses(arrays: Sequence[NDArray[Any]]) -> Ints:
    """An array of the addresses of some arrays' data."""
    return np.array([address(array) for array in arrays], np.int64)


def array_at(start: int, count: int, dtype: Any = np.int64) -> NDArray[Any]:
    """The array at an address. It is valid only until that memory moves."""
    size = count * np.dtype(dtype).itemsize
    if not size:
        return np.empty(0, dtype)
    memory: Any = (ctypes.c_char * (1 << 47)).from_address(start)  # ctypes keeps a type per size
    return np.frombuffer(memory, dtype, count)


def rows_at(start: int, count: int, size: int) -> Ints:
    """The words of `count` structs of `size` bytes, a row for each."""
    return array_at(start, count * size // 8).reshape(count, size // 8)
