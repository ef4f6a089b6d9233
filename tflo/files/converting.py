"""Gives a file's columns the types that the graph takes them for."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tflo.files.cells import Cells, cast, has, refuse, require, tidied
from tflo.files.dates import Dates
from tflo.files.errors import CellError, FileError, brief
from tflo.files.needs import Needs, Role
from tflo.files.numbers import Numbers, pattern_of
from tflo.files.sources import Batch, Source, Spelling

_ARROW = {str: pa.string(), int: pa.int64(), bool: pa.bool_(), bytes: pa.binary()}
_WHOLE = r"^(0|-?[1-9]\d{0,18})$"
_NUMBER = f"{pattern_of('.')}|{pattern_of(',')}"
_CODE = r"^\+?0\d|^\+\d+$|^-?\d{19,}$"
_GUESSES = {bool: "^(true|false)$", int: _WHOLE, float: _NUMBER}


def _python_type(kind: Any) -> type | None:
    if pa.types.is_dictionary(kind):
        return _python_type(kind.value_type)
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return str
    return int if pa.types.is_integer(kind) else bool if kind == pa.bool_() else None


def _trimmed(cells: Cells) -> Cells:
    cells = pc.utf8_trim_whitespace(cells)
    if pc.min(pc.binary_length(cells)).as_py() == 0:
        return pc.if_else(pc.equal(cells, ""), None, cells)
    return cells


def guess_types(sources: Iterable[Source], needs: Needs, spelling: Spelling) -> dict[str, type]:
    """The types of the CSV columns that only functions read, going by all of their cells."""
    fitting: dict[str, list[type]] = {}
    quoted: dict[str, str] = {}
    for table, _ in (batch for each in sources if each.is_text for batch in each.batches()):
        for name in set(table.column_names) - {*needs.roles, *spelling.text, *spelling.numbers}:
            cells = tidied(table[name].unique()).drop_null()
            if len(cells) and (kinds := fitting.get(name, list(_GUESSES))):
                fits = (pc.match_substring_regex(cells, _GUESSES[kind]) for kind in kinds)
                kept = [kind for kind, fit in zip(kinds, fits, strict=True) if pc.all(fit).as_py()]
                fitting[name] = [] if has(cells, _CODE) else kept
                for text in needs.quoted_beside(name):
                    if pc.index(cells, text.lower()).as_py() >= 0:
                        quoted[name] = text
    guessed = {name: kinds[0] for name, kinds in fitting.items() if kinds}
    for name in sorted(guessed.keys() & quoted.keys()):
        if guessed[name] is not bool:
            raise FileError(
                f"The column {name!r} has only numbers, but the job has {quoted[name]!r} as text. "
                f"Give --text {name} or --number {name}."
            )
        del guessed[name]
    return guessed | dict.fromkeys(spelling.numbers, float)


class Converter:
    """Converts the batches of one source."""

    def __init__(self, source: Source, spelling: Spelling, guessed: dict[str, type]) -> None:
        self._source, self._needs = source, source.needs
        self._spelling, self._guessed = spelling, guessed
        self._numbers: dict[str, Numbers] = {}
        self._dates: dict[str, Dates] = {}

    def __call__(self, batch: Batch) -> pa.Table:
        columns = {}
        for name, column in zip(batch.table.column_names, batch.table.columns, strict=True):
            cells = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            try:
                columns[name] = self._convert(name, cells)
            except CellError as error:
                where, value = self._source.where(int(batch.places[error.row])), cells[error.row]
                raise FileError(
                    f"{where}: the field {name!r} has {brief(value.as_py())}, {error}"
                ) from None
        return pa.table(columns)

    def _convert(self, name: str, cells: Cells) -> Cells:
        role = self._needs.roles.get(name)
        if role is Role.LABEL:
            return self._labels(name, _trimmed(cells) if self._source.is_text else cells)
        if _python_type(cells.type) is not str or not (role or self._source.is_text):
            return cells
        cells = cells.cast(pa.string())
        if role is Role.TIME:
            return self._times(name, cells)
        kind = float if role else self._guessed.get(name, str)
        if kind is str:
            return _trimmed(cells)
        if kind is bool or (role and has(cells[:100], "(?i)^(true|false)$")):
            return _bools(tidied(cells), "but others in the column are true or false.")
        return self._number_reader(name)(cells, whole=kind is int)

    def _scan(self, name: str) -> Callable[[], Any]:
        return functools.partial(self._source.scan, name)

    def _number_reader(self, name: str) -> Numbers:
        fresh = Numbers(self._scan(name), self._spelling.decimal, self._source.may_group_by_points)
        return self._numbers.setdefault(name, fresh)

    def _times(self, name: str, cells: Cells) -> Cells:
        plan = self._needs.plan
        has_unit = bool(plan.timestamp and plan.timestamp.unit)
        first = tidied(cells[:1])
        first = tidied(cells).drop_null()[:1] if first.null_count else first
        if name not in self._dates and (name in self._numbers or has(first, _NUMBER)):
            if has_unit or not plan.uses_time or not has(first, r"^\d{8}$"):
                return self._number_reader(name)(cells, whole=True)
        elif not len(first) and name not in self._dates:
            return pa.nulls(len(cells), pa.int64() if has_unit else pa.timestamp("us"))
        return self._dates.setdefault(name, Dates(self._scan(name), self._spelling.dates))(cells)

    def _labels(self, name: str, cells: Cells) -> Cells:
        """Keys or labels, in the type that the graph, the state or an earlier file has for them."""
        own, needs = _python_type(cells.type), self._needs
        if self._source.is_text and name in needs.mixed:
            raise FileError(
                f"{self._source.name}: keys and labels in CSV are text, so {name!r} would not "
                f"match where {needs.mixed[name]}. Use Parquet or JSON Lines, or text throughout."
            )
        if cells.null_count == len(cells) and name not in needs.label_types:
            return cells
        if own is None and pa.types.is_floating(cells.type):  # pandas' ints with gaps
            whole = cast(pc.if_else(pc.is_nan(cells), None, cells), pa.int64())
            own, cells = (None, cells) if whole is None else (int, whole)
        if own is None or name in needs.mixed:
            return cells
        kind, reason = needs.label_types.setdefault(name, (own, f"it is so in {self._source.name}"))
        if kind is own or {kind, own} == {int, bool} or kind not in _ARROW:
            return cells
        cells = cells.cast(pa.string())
        if kind is bool:
            return _bools(pc.utf8_lower(cells), f"but must be true or false, since {reason}.")
        if kind is int:
            why = f"but must be a plain whole number, since {reason}."
            require(cells, _WHOLE, why)
            if cast(cells, pa.int64()) is None:
                refuse(pa.array([abs(int(n or 0)) >= 2**63 for n in cells.to_pylist()]), why)
        return cells.cast(_ARROW[kind])


def _bools(cells: Cells, reason: str) -> Cells:
    require(cells, "^(true|false|1|0)$", reason)
    return cells.cast(pa.bool_())
