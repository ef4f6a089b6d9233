"""The addresses of arrays."""

import numpy as np
import pytest

from tflo.native.arrays import address


def test_an_address_is_that_of_the_first_element():
    whole = np.arange(10)
    for array in (whole, whole[3:], whole[::-2], np.frombuffer(bytes(8)), np.ma.array(whole)):
        assert address(array) == array.ctypes.data
    assert address(None) == 0


def test_nothing_else_has_an_address():
    with pytest.raises(TypeError, match="list"):
        address([1, 2])
