"""The numba plumbing: compilation, its disk cache, and raw memory."""

from tflo.native import compatibility

compatibility.check()
