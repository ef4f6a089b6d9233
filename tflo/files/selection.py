"""Makes the columns that a run reads from those that a CSV or Parquet file stores."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tflo.errors import brief
from tflo.files.date_spellings import MIDNIGHT
from tflo.files.errors import FileError
from tflo.files.input_schema import Header, InputSchema, matches


class Column(NamedTuple):
    """A column that can be read. `make` takes the count of rows, and the stored columns `needs`."""

    title: str
    needs: tuple[int, ...]
    make: Callable[..., pa.Array]


def stored(titles: Iterable[str]) -> list[Column]:
    """The columns of a file as they are."""
    return [Column(title, (n,), lambda _, cells: cells) for n, title in enumerate(titles)]


def _repeated(value: Any, count: int) -> pa.Array:
    return pa.repeat(value, count)


def _as_text(part: pa.Array) -> pa.Array:
    """A date or a time of day as text. One may be a midnight, and the other a duration."""
    if pa.types.is_duration(part.type):
        part = part.cast(pa.duration("ns")).cast(pa.int64()).cast(pa.time64("ns"))
    return pc.replace_substring_regex(part.cast(pa.string()), MIDNIGHT, "")


def _joined(title: str, parts: Sequence[Column]) -> Column:
    def make(count: int, *cells: pa.Array) -> pa.Array:
        given = iter(cells)
        made = (part.make(count, *[next(given) for _ in part.needs]) for part in parts)
        return pc.binary_join_element_wise(*map(_as_text, made), " ")

    return Column(title, tuple(index for part in parts for index in part.needs), make)


class Selection:
    """A file's own columns, those in its path, and the time if `time_from` are its parts."""

    def __init__(
        self,
        own: Sequence[Column],
        constants: dict[str, Any],
        time_from: Sequence[str],
        schema: InputSchema,
        where: str,
    ) -> None:
        titles = [column.title for column in own]
        others = ((name, value) for name, value in constants.items() if not matches(name, titles))
        self._all = [*own, *(Column(n, (), functools.partial(_repeated, v)) for n, v in others)]
        parts = [matches(name, [column.title for column in self._all]) for name in time_from]
        if schema.is_main and not all(parts):
            problem = f"there is no column {time_from[parts.index([])]!r} for --time-from"
            raise FileError(f"{where}: {problem}, only {brief(titles)}.")
        if (time := schema.records.time) and parts and all(parts):
            whole = _joined(time, [self._all[found[0]] for found in parts])
            self._all = [whole, *(c for c in self._all if not matches(time, [c.title]))]
        self.header, self._schema = Header([column.title for column in self._all], where), schema

    @functools.cached_property
    def _chosen(self) -> dict[str, Column]:
        return {name: self._all[n] for name, n in self._schema.columns(*self.header).items()}

    def needs(self) -> list[int]:
        """The indexes of the stored columns that must be read."""
        return sorted({index for column in self._chosen.values() for index in column.needs})

    def table(self, cells_at: Callable[[int], pa.Array], count: int) -> pa.Table:
        """Some rows under the graph's names, given each stored column by its index."""
        chosen = self._chosen.items()
        return pa.table({name: c.make(count, *map(cells_at, c.needs)) for name, c in chosen})
