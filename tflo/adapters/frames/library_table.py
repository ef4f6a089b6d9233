"""What the tables of Polars, pandas and PyArrow share."""

from collections import Counter
from collections.abc import Container
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflo.adapters import times
from tflo.adapters.frames.columns import Mask
from tflo.adapters.frames.tables import Codes, Table
from tflo.engine.state import NO_TIME
from tflo.errors import FieldError
from tflo.native.arrays import Ints
from tflo.serialization.time_parts import zone_key


def arrow_array(kind: str, count: int, data: NDArray[Any], present: Mask) -> Any:
    """An array that Polars and PyArrow take without a copy."""
    import nanoarrow

    buffers = [np.packbits(present, bitorder="little"), data]
    return nanoarrow.c_array_from_buffers(getattr(nanoarrow, kind)(), count, buffers)


def arrow_bools(codes: Codes) -> Any:
    return arrow_array("bool_", len(codes), np.packbits(codes == 1, bitorder="little"), codes >= 0)


def arrow_lists(offsets: Ints, column: Any, present: Mask) -> Any:
    """Lists whose items are a Polars or PyArrow column of one chunk."""
    import nanoarrow

    with nanoarrow.c_array_stream(column) as stream:
        schema = stream.get_schema()
        items = next(stream, None)
    items = nanoarrow.c_array([], schema) if items is None else items
    kind, buffers = nanoarrow.large_list(schema), [np.packbits(present, bitorder="little"), offsets]
    return nanoarrow.c_array_from_buffers(kind, len(present), buffers, children=[items])


def arrow_members(kind: Any) -> list[str] | None:
    return [field.name for field in kind] if str(kind).startswith("struct<") else None


def time_array(values: list[Any]) -> NDArray[Any]:
    """A list of NumPy's times or durations as an array, with NaT for None."""
    return np.array(values, next(value.dtype for value in values if hasattr(value, "dtype")))


class LibraryTable(Table):
    """A library's frame, whose columns have the given names. Those that repeat cannot be read."""

    _repeated: Container[str] = ()

    def __init__(self, frame: Any, start: int, library: Any, names: list[str]) -> None:
        super().__init__(frame, start)
        self._library, self.names, self.length = library, names, len(frame)
        self._all_names, self._known = names, set(names)
        if len(self._known) < len(names):
            self._repeated = {name for name, count in Counter(names).items() if count > 1}
            self.names = [name for name in names if name not in self._repeated]

    @property
    def all_names(self) -> list[str]:
        return self._all_names

    def _has(self, name: str) -> bool:
        if name in self._repeated:
            raise FieldError(f"The frame has several columns named {name!r}.")
        return name in self._known

    def _data(self, name: str) -> Any:
        return self._frame[name]

    def _member(self, native: Any, name: str) -> Any:
        return native.struct.field(name)

    def _time_series(self, values: list[Any]) -> Any:
        if not any(getattr(value, "nanosecond", 0) for value in values):
            return values
        zones = {getattr(value, "tzinfo", None) for value in values if value is not None}
        if len(zones) > 1 or None in zones:
            return values
        stamps = [NO_TIME if value is None else times.from_date(value) for value in values]
        if any(abs(ns) > times.LATEST for ns in stamps if ns != NO_TIME):
            return values
        return self.datetimes(np.array(stamps, "M8[ns]"), zone_key(*zones) or "UTC")
