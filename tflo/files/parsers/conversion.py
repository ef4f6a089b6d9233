"""Converts a file's columns to the types that the graph expects."""

import functools
import math
import re
import shlex
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tflo.errors import INEXACT, brief
from tflo.files.errors import CellError, FileError
from tflo.files.input_schema import InputSchema, matches
from tflo.files.label_spellings import BINARY, SAMPLE, spelling_of
from tflo.files.parsers.cells import Cells, cast, has, refuse, require, tidied
from tflo.files.parsers.date_parser import DateParser
from tflo.files.parsers.number_parser import NumberParser, pattern_of
from tflo.files.parsers.time_kinds import TimeKind
from tflo.files.read_options import ReadOptions
from tflo.files.sources import Batch, Source
from tflo.runner.schema import LabelType, Role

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
    if kind in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(kind):
        return bytes
    return int if pa.types.is_integer(kind) else bool if kind == pa.bool_() else None


def _trimmed(cells: Cells) -> Cells:
    cells = pc.utf8_trim_whitespace(cells)
    if pc.min(pc.binary_length(cells)).as_py() == 0:
        return pc.if_else(pc.equal(cells, ""), None, cells)
    return cells


def _named(given: Iterable[str], names: list[str]) -> set[str]:
    """The columns that an option names, in any spelling."""
    return {names[index] for name in given for index in matches(name, names)}


def guess_types(
    sources: Iterable[Source], schema: InputSchema, options: ReadOptions
) -> dict[str, type]:
    """The types of the CSV columns that are only kept or read by functions, by all their cells."""
    fitting: dict[str, list[type]] = {}
    quoted: dict[str, str] = {}  # a cell that a function which names the column has as text
    numbers: set[str] = set()
    texts_beside = functools.cache(schema.texts_beside)
    has_others = schema.records.passes_records or {*schema.kept} - {*schema.roles, *options.text}
    untyped = [source for source in sources if source.is_text and has_others]
    for table, _ in (batch for source in untyped for batch in source.batches()):
        names = table.column_names
        numbers |= _named(options.numbers, names)
        for name in set(names) - {*schema.roles, *_named(options.text, names)}:
            cells = tidied(table[name].unique()).drop_null()
            if len(cells) and (kinds := fitting.get(name, list(_GUESSES))):
                fits = (pc.match_substring_regex(cells, _GUESSES[kind]) for kind in kinds)
                kept = [kind for kind, fit in zip(kinds, fits, strict=True) if pc.all(fit).as_py()]
                fitting[name] = [] if has(cells, _CODE) else kept
                if len(found := cells.filter(pc.is_in(cells, texts_beside(name)))):
                    quoted[name] = found[0].as_py()
    guessed = {name: kinds[0] for name, kinds in fitting.items() if kinds}
    for name in sorted(guessed.keys() & quoted.keys() - numbers):
        is_bool = guessed.pop(name) is bool
        if not (is_bool and schema.compares(name, quoted[name])):
            raise FileError(
                f"The column {name!r} has only {'bools' if is_bool else 'numbers'}, but the job "
                f"has {quoted[name]!r} as text. Give --text {name} or --number {name}.",
                field=name,
            )
    return guessed | {name: float for name in numbers if guessed.get(name) is not bool}


class Converter:
    """Converts the batches of one source. `guessed` is the result of `guess_types`."""

    def __init__(
        self, source: Source, options: ReadOptions, guessed: dict[str, type], time_kind: TimeKind
    ) -> None:
        self._source, self._schema, self._time_kind = source, source.schema, time_kind
        self._options, self._guessed = options, guessed
        self._numbers: dict[str, NumberParser] = {}
        self._dates: dict[str, DateParser] = {}
        self._days: dict[str, DateParser] = {}
        """For each key or label whose dates must be rewritten to match, their parser."""
        self._sampled: set[str] = set()

    def __call__(self, batch: Batch) -> pa.Table:
        columns = {}
        for name, column in zip(batch.table.column_names, batch.table.columns, strict=True):
            cells = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            try:
                columns[name] = self._convert(name, cells)
            except CellError as error:
                place, value = int(batch.places[error.row]), brief(cells[error.row].as_py())
                advice = "" if " --" in str(error) else self._source.advice(place, name)
                problem = f"the field {name!r} has {value}, {error}{advice}"
                raise FileError(f"{self._source.where(place)}: {problem}", field=name) from None
        lacking = (name for name in self._schema.kept if name not in columns)
        return pa.table(columns | dict.fromkeys(lacking, pa.nulls(len(batch.places))))

    def _convert(self, name: str, cells: Cells) -> Cells:
        role = self._schema.roles.get(name)
        if role is Role.LABEL:
            return self._labels(name, _trimmed(cells) if self._source.is_text else cells)
        if _python_type(cells.type) is not str or not (role or self._source.is_text):
            return self._time_kind.unified(cells) if role is Role.TIME else cells
        cells = cells.cast(pa.string())
        if role is Role.TIME:
            return self._times(name, cells)
        kind = float if role else self._guessed.get(name, str)
        if kind is str:
            return _trimmed(cells)
        if kind is bool or (role and has(cells[:100], "(?i)^(true|false)$")):
            return _bools(tidied(cells), "but others in the column are true or false.")
        numbers = self._parse_numbers(name, cells, whole=kind is int)
        if name in self._schema.records.exact and (pc.max(pc.abs(numbers)).as_py() or 0) >= 2**53:
            texts = tidied(cells).to_pylist()
            refuse(pa.array(map(_is_rounded, texts, numbers.to_pylist())), f"but {INEXACT}.")
        return numbers

    def _parse_numbers(self, name: str, cells: Cells, whole: bool) -> Cells:
        scan, wary = functools.partial(self._source.scan, name), self._source.may_group_by_points
        currency = functools.partial(self._schema.currencies.setdefault, name)
        parser = NumberParser(scan, self._options.decimal, wary, currency)
        return self._numbers.setdefault(name, parser)(cells, whole)

    def _times(self, name: str, cells: Cells) -> Cells:
        """The file's first time decides whether the column has numbers or dates."""
        unit, first = self._schema.records.time_unit, tidied(cells[:1])
        first = tidied(cells).drop_null()[:1] if first.null_count else first
        if name not in self._dates and (name in self._numbers or has(first, _NUMBER)):
            # Where a number would need a unit and has none, 20260304 is a date.
            if unit >= 0 or not has(first, r"^\d{8}$"):
                return self._parse_numbers(name, cells, whole=True)
        elif not len(first) and name not in self._dates:
            kind = pa.int64() if unit > 0 else pa.timestamp("us")
            return self._time_kind.unified(pa.nulls(len(cells), kind))
        scan = functools.partial(self._source.scan, name)
        parser = DateParser(scan, self._options.dates, self._time_kind)
        return self._dates.setdefault(name, parser)(cells)

    def _labels(self, name: str, cells: Cells) -> Cells:
        """Keys or labels, in the type that the graph, the state or an earlier file has for them."""
        field, expected = (self._schema.records.source, name), self._schema.label_types
        if cells.null_count == len(cells) and field not in expected:
            return cells
        if pa.types.is_floating(cells.type):  # pandas' ints with gaps
            whole = cast(pc.if_else(pc.is_nan(cells), None, cells), pa.int64())
            cells = cells if whole is None else whole
        cells = self._spelled_alike(name, cells)
        if (own := _python_type(cells.type)) is None:
            return cells
        first_seen = LabelType({own}, f"it is so in {self._source.name}")
        (kind, *others), reason = expected.settle(field, first_seen)
        if others and self._source.is_text:
            raise FileError(
                f"{self._source.name}: keys and labels in CSV are text, so {name!r} would not "
                f"match where {reason}. Use Parquet or JSON Lines, or text throughout.",
                field=name,
            )
        if others or kind is own or {kind, own} == {int, bool} or kind not in _ARROW:
            return cells
        if (cells := cast(cells, pa.string())) is None:
            problem = f"the field {name!r} has bytes that are no text, which it must be"
            raise FileError(f"{self._source.name}: {problem}, since {reason}.", field=name)
        if kind is bool:
            return _bools(pc.utf8_lower(cells), f"but must be true or false, since {reason}.")
        if kind is int:
            why = f"but must be a plain whole number, since {reason}."
            require(cells, _WHOLE, why)
            if cast(cells, pa.int64()) is None:
                refuse(pa.array([abs(int(n or 0)) >= 2**63 for n in cells.to_pylist()]), why)
        return cells.cast(_ARROW[kind])

    def _spelled_alike(self, name: str, cells: Cells) -> Cells:
        """Rewrite dates as earlier files have them. Refuse any other spelling that differs."""
        if name not in self._sampled and cells.null_count < len(cells):
            self._sampled.add(name)
            is_spelled = _python_type(cells.type) or pa.types.is_date(cells.type)
            if is_spelled and name not in _named(self._options.text, [*self._schema.roles]):
                self._check_spelling(name, cells.drop_null()[:SAMPLE].to_pylist())
        return self._days[name].iso_dates(cells.cast(pa.string())) if name in self._days else cells

    def _check_spelling(self, name: str, sample: list[Any]) -> None:
        field, types = (self._schema.records.source, name), self._schema.label_types
        seen = spelling_of(sample, self._source.name)
        if seen.has_whole_dates and not seen.is_iso and types.wants_iso_dates(field):
            scan = functools.partial(self._source.scan, name)
            self._days[name] = DateParser(scan, self._options.dates, self._time_kind)
        elif other := types.clash(field, seen):
            kind, pair = seen.clash(other), sorted((other, seen), key=lambda s: -len(s.example))
            one, two = (f"like {each.example:.40} in {each.file}" for each in pair)
            advice = f" If they are different values, give --text {shlex.quote(name)}."
            raise FileError(
                f"The field {name!r} has {kind} written {one} and {two}, which would never match. "
                f"Write them one way in both.{'' if kind == BINARY else advice}",
                field=name,
            )


def _is_rounded(text: str | None, number: float | None) -> bool:
    """Whether a cell has the digits of a whole number, grouped or not, that its float is not."""
    digits = re.sub(r"\W", "", re.sub(r"[.,]0{1,2}$", "", text or ""))
    if number is None or not digits.isdigit() or not 2**53 <= abs(number) < math.inf:
        return False
    return float(digits) == abs(number) != int(digits)


def _bools(cells: Cells, reason: str) -> Cells:
    require(cells, "^(true|false|1|0)$", reason)
    return cells.cast(pa.bool_())
