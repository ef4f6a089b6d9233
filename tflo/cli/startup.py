"""Shortens the start and the end of a command that runs one job."""

import atexit
import contextlib
import gc
import sys
from collections.abc import Iterator

from tflo.extras import require


@contextlib.contextmanager
def rare_collections() -> Iterator[None]:
    """Imports make many objects and no garbage, so collecting is a waste, as it is at the exit."""
    usual = gc.get_threshold()
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


class _NoPandas:
    """A finder of modules that makes pandas look as if it were not installed."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def start_arrow() -> None:
    """Import Arrow without pandas, which it would load to see if its first array is a Series."""
    arrow, finder = require("pyarrow", "files"), _NoPandas()
    sys.meta_path.insert(0, finder)
    try:
        arrow.array([])  # Arrow tries again if it is ever asked for a pandas object.
    finally:
        sys.meta_path.remove(finder)
