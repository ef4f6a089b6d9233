"""Works out which columns of a result are its key, its time, and each kind of output.

Only the columns are consulted, and never the graph, since a result may have been filtered, sorted
or read back from a file before it is plotted.
"""

import datetime
import enum
import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from tflo.absent import Absent
from tflo.adapters.frames.columns import Column
from tflo.adapters.frames.libraries import table_of
from tflo.engine import dictionaries
from tflo.engine.python_values import objects_of
from tflo.engine.state import NO_TIME
from tflo.native.arena import owned
from tflo.native.arrays import Floats, Ints
from tflo.plan.fields import Field
from tflo.rows import Row
from tflo.viz.match_columns import step_columns, taken_in

_SAMPLE = 2000
_TIME_NAME = re.compile(r"(^|_)(t|ts|time|timestamp|date|day|at)(_|$)", re.IGNORECASE)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_WINDOW = ("start", "end", "count", "sum", "mean", "min", "max", "first", "last", "reason")
_PULSE = ("kind", "start", "width", "peak")


class CodedColumn(NamedTuple):
    """A column as indexes into `names`, negative for null."""

    codes: Ints
    names: list[Any]


class PlotOutput(NamedTuple):
    """One output of a graph. Each field but `name` names a column, if the output has that part."""

    name: str
    value: str | None = None
    """The numbers to draw as a line."""
    mark: str | None = None
    """The column that is not null where an event happened."""
    label: str | None = None
    start: str | None = None
    end: str | None = None
    reasons: str | None = None
    steps: tuple[str, ...] = ()
    """For a pattern, the names of its steps. Their columns' names have `prefix` before them."""
    prefix: str = ""
    is_measure: bool = False

    @property
    def is_on_records(self) -> bool:
        """Whether the output is a line that may have a value for each input record."""
        return bool(self.value) and not (self.mark or self.is_measure)


def is_frame(value: object) -> bool:
    """Whether a value has columns, and not rows."""
    return isinstance(value, dict) or hasattr(value, "columns")


class ResultColumns:
    """The columns of a result frame or of rows. `key` and `time` are inferred if they are None."""

    def __init__(self, result: object, key: str | Sequence[str] | None, time: str | None) -> None:
        has_columns = is_frame(result)
        if not has_columns:
            if not isinstance(result, Iterable) or isinstance(result, str | bytes):
                raise TypeError(
                    f"plot needs a result frame or rows, but got {type(result).__name__}."
                )
            result = _columns_of(result)
        self._table = table_of(result, 0)
        self.length, self.names = self._table.length, self._table.names
        self._frame, names = result, self.names
        self._labels: dict[str, CodedColumn] = {}
        self._types = {name: self._type_of(name) for name in names}
        if not has_columns:
            key, time = key or ["key"] * ("key" in names), time or "ts" * ("ts" in names)
        self.keys = [key] if isinstance(key, str) else list(key or ())
        for name in (*self.keys, *filter(None, [time])):
            self._column(name)
        self.time = time or None
        if time is None:
            self.time = self._find_time([name for name in names if name not in self.keys])
        if key is None:
            heads = names[: names.index(self.time)] if self.time else self._heads(names)
            self.keys = [n for n in heads if self.time is None or self._may_be_key(n)]
        self.is_dated = self.time is not None and self._types[self.time] == "time"
        self.zone = None
        if self.time and self.length:
            times = self._column(self.time)
            self.zone = times.time_zone() or getattr(times.at(0), "tzinfo", None)
        self.outputs = self._outputs([n for n in names if n not in (*self.keys, self.time)])

    @functools.cached_property
    def _steps(self) -> dict[str, dict[str, Any]]:
        return step_columns(self._frame)

    def _column(self, name: str) -> Column:
        return self._table.column(Field(name))

    def _type_of(self, name: str) -> str:
        column = self._column(name)
        if (dtype := column.numpy_type()) is not None:
            return {"M": "time", "m": "other", "f": "float", "b": "bool"}.get(dtype.kind, "int")
        if isinstance(column.data, nw.Series) and column.data.dtype == nw.List:
            return "other"
        if isinstance(column.data, nw.Series) and column.data.dtype != nw.Object:
            sample = Column(column.data.drop_nulls()[:1], Field(name)).values()
        else:
            sample = column.values()
        first = next((value for value in sample if value is not None), "")
        if isinstance(first, datetime.date | np.datetime64):
            return "time"
        if isinstance(first, str):
            return "time" if _ISO_DATE.match(first) else "text"
        if isinstance(first, list | np.ndarray | datetime.timedelta | np.timedelta64):
            return "other"
        return {bool: "bool", int: "int", float: "float"}.get(
            type(first), "text" if isinstance(first, bytes | tuple) else "any"
        )

    def _may_be_key(self, name: str) -> bool:
        return self._types[name] != "other" and not name.endswith("_absent")

    def _heads(self, names: list[str]) -> list[str]:
        """The leading columns that may be keys or the time, going by their types and names."""
        for index, name in enumerate(names[:-1]):
            later = names[index + 1 :]
            is_output = f"{name}_absent" in later or _prefix(name, [name, *later]) is not None
            if is_output or self._types[name] not in ("text", "int", "time"):
                return names[:index]
        return names[:-1]

    def _find_time(self, names: list[str]) -> str | None:
        """Find the time's column. It follows the keys, and its values ascend within each key."""
        heads = self._heads(names)
        dated = [name for name in heads if self._types[name] == "time"]
        if dated:
            return next((name for name in dated if _TIME_NAME.search(name)), dated[-1])
        candidates = [
            name for name in names[:-1][: len(heads) + 1] if self._types[name] in ("int", "float")
        ]
        if named := [name for name in candidates if _TIME_NAME.search(name)]:
            return named[0]
        ascending = [n for n in candidates if self._ascends(n, names[: names.index(n)])]
        return next((n for n in ascending[::-1] if n in heads), next(iter(ascending), None))

    def _ascends(self, name: str, keys: list[str]) -> bool:
        """Whether a column mostly rises within each key, as times do even with late records."""
        own, *parts = (Column(self._column(n).data[:_SAMPLE], Field(n)) for n in (name, *keys))
        values, texts = (
            own.numbers(),
            list(map(repr, zip(*(p.values() for p in parts), strict=True))),
        )
        groups = np.unique(texts or [""] * len(values), return_inverse=True)[1]
        order = np.argsort(groups, kind="stable")
        steps = np.diff(values[order])[np.diff(groups[order]) == 0]
        rises, falls = (steps > 0).sum(), (~(steps >= 0)).sum()
        return bool(rises > 9 * falls and 20 * rises > len(steps))

    def _outputs(self, names: list[str]) -> list[PlotOutput]:
        outputs, rest = list[PlotOutput](), list(names)
        while rest:
            name, prefix = rest[0], _prefix(rest[0], rest)
            if prefix is None:
                output, count = self._plain(name), 1
                output = output._replace(is_measure=self._is_measure(output, outputs))
            else:
                output, count = self._with_fields(prefix, rest)
            rest = rest[count:]
            reasons = f"{output.name if prefix != '' else 'value'}_absent"
            if reasons in rest:
                rest.remove(reasons)
                output = output._replace(reasons=reasons)
            outputs += [output] if output.value or output.mark else []
        if any(output.is_on_records for output in outputs):
            # A window's mean has a line only where there is no other.
            return [each._replace(value=None) if each.mark else each for each in outputs]
        return outputs

    def _is_measure(self, output: PlotOutput, before: list[PlotOutput]) -> bool:
        """Whether an output follows a pattern, has its prefix, and is null where that is."""
        pattern = next((each for each in reversed(before) if not each.is_measure), None)
        if not (pattern and pattern.steps and output.name.startswith(pattern.prefix)):
            return False
        others = np.ones(self.length, bool)
        others[self.taken(pattern)[0]] = False
        return not self.present(output.name)[others].any()

    def _plain(self, name: str) -> PlotOutput:
        kind = self._types[name]
        if kind in ("text", "any") and not name.endswith("_absent"):
            return PlotOutput(name, mark=name, label=name)
        if kind not in ("float", "int", "bool"):
            return PlotOutput(name)
        # An alarm such as `silence` is true now and then, and null on the other rows. In NumPy it
        # is a float, which is 1.
        values = self.numbers(name)
        ones, nulls = np.count_nonzero(values == 1), np.count_nonzero(np.isnan(values))
        if ones + nulls == len(values) and (kind == "bool" or 0 < ones < nulls):
            return PlotOutput(name, mark=name)
        return PlotOutput(name, value=name)

    def _with_fields(self, prefix: str, names: list[str]) -> tuple[PlotOutput, int]:
        """The output whose columns come first, and how many it has."""
        title, start, end = prefix[:-1], prefix + "start", prefix + "end"
        if names[0] != start:
            kind = prefix + "kind"
            return PlotOutput(title or "pulse", None, kind, kind, start, self.time), len(_PULSE)
        if names[: len(_WINDOW)] == [prefix + field for field in _WINDOW]:
            window = PlotOutput(
                title or "window", prefix + "mean", start, prefix + "reason", start, end
            )
            return window, len(_WINDOW)
        steps = tuple(self._steps.get(prefix, ()))
        match = PlotOutput(title or "match", mark=start, steps=steps, prefix=prefix)
        # With no time, a match has no bounds.
        return match._replace(start=start, end=end) if self.time else match, 2 + len(steps)

    def counted(self) -> str:
        """How many rows there are, in words."""
        return f"{self.length:,} rows"

    def times(self) -> Floats:
        """Each row's time or, if there is none, its number."""
        return self.numbers(self.time) if self.time else np.arange(self.length, dtype=np.float64)

    def taken(self, output: PlotOutput) -> tuple[Ints, Ints, Ints]:
        """The row, step and position of each record of a pattern's matches."""
        return taken_in(list(self._steps[output.prefix].values()))

    def marked(self, output: PlotOutput) -> Any:
        """The mask of the rows where an event happened."""
        assert output.mark
        marked = self.present(output.mark)
        if output.steps and not output.start:
            marked[self.taken(output)[0]] = True
        return marked

    def breaks(self, output: PlotOutput) -> Any:
        """The rows that break a line. Without reasons, a null may be another output's row."""
        assert output.value
        if output.reasons:
            return self.present(output.reasons)
        nulls = ~self.present(output.value)
        return nulls & (not any(other.mark for other in self.outputs) and nulls.mean() < 0.5)

    def records(self, output: PlotOutput) -> tuple[list[Ints], bool]:
        """Guesses at which rows of a line stand for input records, and whether it is the input.

        A row that has only events is likely to be a timer's, or that of a further match, but may
        be that of a record whose values are absent.
        """
        has_event, has_value = np.zeros((2, self.length), bool)
        for each in self.outputs:
            if each.mark:
                has_event |= self.marked(each)
            elif each.is_on_records:
                for name in filter(None, (each.value, each.reasons)):
                    has_value |= self.present(name)
        return [np.flatnonzero(has_value | ~has_event), np.arange(self.length)], False

    def numbers(self, name: str) -> Floats:
        """A column as floats, with NaN for null. Times are milliseconds since 1970 in UTC."""
        if self._types[name] != "time":
            return self._column(name).numbers()
        stamps = self._column(name).times(1)
        return np.where(stamps.values == NO_TIME, np.nan, stamps.values * (stamps.scale / 1e6))

    def present(self, name: str) -> Any:
        """The mask of the rows where a column is not null."""
        if self._types[name] == "other":
            return np.array([value is not None for value in self._column(name).values()])
        if self._types[name] not in ("text", "any"):
            return ~np.isnan(self.numbers(name))
        return self.labels(name).codes >= 0

    def labels(self, name: str) -> CodedColumn:
        """A column as dictionary codes."""
        if name not in self._labels:
            self._labels[name] = self._encoded(name)
        return self._labels[name]

    def _encoded(self, name: str) -> CodedColumn:
        column = self._column(name)
        if self._types[name] in ("time", "any"):
            texts = [None if value is None else str(value) for value in column.values()]
            column = Column(texts, Field(name))
        known = owned(dictionaries.Dictionary, column)
        dictionaries.seed(known)
        codes = column.codes(known, 1, tuples=True).astype(np.int64)
        return CodedColumn(
            codes, objects_of(known, np.arange(codes.max(initial=-1) + 1, dtype=np.int64))
        )


def _prefix(name: str, names: list[str]) -> str | None:
    """The prefix of the window, match or pulse whose columns `names` starts with, if it does."""
    for fields in (_WINDOW[:2], _PULSE):
        prefix = name.removesuffix(fields[0])
        if names[: len(fields)] == [prefix + field for field in fields]:
            return prefix
    return None


def _columns_of(rows: Iterable[Any]) -> dict[str, list[Any]]:
    """Rows, matches or bare values as the columns that `run(reasons=True)` gives."""
    rows = list(map(_as_row, rows))
    heads = {"key": [row.key for row in rows], "ts": [row.ts for row in rows]}
    columns = {name: cells for name, cells in heads.items() if cells.count(None) < len(rows)}
    titles = list(columns)
    for index, row in enumerate(rows):
        previous = ""
        for name, cell in _cells(row.value):
            title = f"{name}_value" if name in heads else name
            if title not in columns:
                columns[title] = [None] * len(rows)
                # A step that the first match left out still goes beside the others.
                is_step = isinstance(cell, list) and bool(previous)
                titles.insert(titles.index(previous) + 1 if is_step else len(titles), title)
            columns[title][index], previous = cell, title
    return {name: columns[name] for name in sorted(titles, key=lambda n: n.endswith("_absent"))}


def _as_row(item: Any) -> Row:
    if isinstance(item, Row):
        return item
    return Row(item.key, item.end, item) if _is_match(item) else Row(None, None, item)


def _is_match(value: object) -> bool:
    return hasattr(value, "positions")


def _cells(value: Any, name: str = "") -> Iterable[tuple[str, Any]]:
    prefix = name and f"{name}_"
    if isinstance(value, Absent):
        yield from ((name or "value", None), (f"{name or 'value'}_absent", value.name))
    elif isinstance(value, tuple):
        fields = getattr(value, "_fields", (f"value_{n}" for n in range(len(value))))
        yield from _cells(dict(zip(fields, value, strict=True)), name)
    elif isinstance(value, dict):
        for field, part in value.items():
            yield from _cells(part, f"{prefix}{field}")
    elif _is_match(value):
        yield from ((prefix + "start", value.start), (prefix + "end", value.end))
        yield from ((prefix + step, taken) for step, taken in value.positions.items())
        yield from _cells(value.measures, name)
    elif value is not None:
        yield name or "value", value.name if isinstance(value, enum.Enum) else value
