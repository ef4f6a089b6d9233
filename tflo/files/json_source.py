"""Reads JSON: an array of records, or JSON Lines from a file or as they arrive in a pipe."""

import codecs
import contextlib
import functools
import io
import itertools
import json
import operator
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tflo.errors import brief
from tflo.files.errors import FileError
from tflo.files.input_schema import Header, folded, matches
from tflo.files.sources import MOST_LINE, Batch, Source, open_bytes
from tflo.runner.schema import Role

_MOST_LAYOUTS, _MOST_LINES_WITHOUT = 256, 1_000
_ALLOWED = {Role.LABEL: (str, int, bool), Role.NUMBER: (str, int, float, bool)}


def chunks_of(file: io.BufferedReader) -> Iterator[bytes]:
    """A file's bytes in pieces. A pipe gives what has arrived, and does not wait for more."""
    return iter(lambda: file.read1(1 << 20), b"")


class _JsonScalar(pa.ExtensionScalar):  # type: ignore[misc]
    def as_py(self, **options: Any) -> Any:
        return None if self.value is None else json.loads(self.value.as_py())


class _Json(pa.ExtensionType):  # type: ignore[misc]
    """A column of JSON texts, which functions see as values that need not share a type."""

    def __init__(self) -> None:
        super().__init__(pa.string(), "tflo.json")

    def __arrow_ext_serialize__(self) -> bytes:
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage: Any, serialized: bytes) -> "_Json":
        return cls()

    def __arrow_ext_scalar_class__(self) -> type:
        return _JsonScalar


def _as_json(values: list[Any]) -> pa.Array:
    texts = pa.array([None if v is None else json.dumps(v) for v in values], pa.string())
    return pa.ExtensionArray.from_storage(_Json(), texts)


def _kept(values: list[Any]) -> pa.Array:
    """A column for the result: of plain numbers, bools or text if Arrow holds it so, else JSON."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds <= {int, float} or kinds in ({str}, {bool}):
        with contextlib.suppress(pa.ArrowException, OverflowError, UnicodeError):
            return pa.array(values)
    return _as_json(values)


@dataclass
class JsonSource(Source):
    """A file of JSON Lines. A place is a line. From a `pipe`, a batch is what has arrived."""

    is_in_input: Callable[[str], bool]
    """Whether any line of any of the input's files has a field."""
    pipe: Iterator[bytes] | None
    _label_types: dict[str, type] = field(default_factory=dict)
    _others: dict[str, None] = field(default_factory=dict)
    """The fields so far that only functions read, in the order of their first appearance."""
    _seen: dict[str, None] = field(default_factory=dict)
    """The titles so far that a name may match. With them, `B` is not taken for a lacking `b`."""
    _twins: set[str] = field(default_factory=set)
    """The folded names of which a line has had two spellings, which are therefore two fields."""
    _has_read_headers: bool = False
    _title_of: dict[str, str] = field(default_factory=dict)
    """The title that each name has matched, which must be the same on all lines."""
    _layouts: dict[tuple[str, ...], dict[str, str] | None] = field(default_factory=dict)
    """The results of `_layout`, by a line's titles."""

    def scan(self, name: str) -> Iterator[pa.Array]:
        return iter(()) if self.pipe else super().scan(name)

    def estimate(self) -> int | None:
        return None if self.pipe else super().estimate()

    def _chunks(self, pipe: Iterator[bytes] | None) -> Iterator[tuple[int, list[str]]]:
        """Runs of whole lines, each with the number of its first line."""
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(self.encoding)(), True)
        line, rest = 1, ""
        try:
            with contextlib.ExitStack() as stack:
                for data in pipe or chunks_of(stack.enter_context(open_bytes(self.path))):
                    *lines, rest = (rest + decoder.decode(data)).split("\n")
                    yield line, lines
                    line += len(lines)
                    if len(rest) > MOST_LINE:
                        raise FileError(f"{self.where(line)}: the line is over 16 MiB long.")
            yield line, (rest + decoder.decode(b"", True)).split("\n")
        except UnicodeError as error:
            line += getattr(error, "object", b"")[: getattr(error, "start", 0)].count(b"\n")
            reason = f"the bytes are not {self.encoding.removesuffix('-sig')}. Give --encoding."
            raise FileError(f"{self.where(line)}: {reason}") from None
        except (OSError, EOFError, zlib.error) as error:
            raise FileError(f"{self.name} cannot be read: {error}") from None

    def headers(self) -> Iterator[Header]:
        """The fields of all lines. A pipe has only those of its first, which stays to be read."""
        ahead, where = None, None
        if self.pipe:
            self.pipe, ahead = itertools.tee(self.pipe)
        lines = (each for first, run in self._chunks(ahead) for each in enumerate(run, first))
        filled = ((place, line) for place, line in lines if line.strip())
        titles: dict[str, Any] = {}
        for place, line in itertools.islice(filled, 1 if self.pipe else None):
            titles |= self._parse(line, place)
            where = where or self.where(place)
        self._seen, self._has_read_headers = dict.fromkeys(titles), True
        return iter([Header(list(titles), where)] if where else [])

    def _batches(self) -> Iterator[Batch]:
        for first, lines in self._chunks(self.pipe):
            places = [place for place, line in enumerate(lines, first) if line.strip()]
            records = [self._record(lines[n - first], n) for n in places]
            if self.pipe and first + len(lines) > _MOST_LINES_WITHOUT:
                self._require_fields()
            yield self._batch(records, places)
        if self.pipe:
            self._require_fields()

    def _require_fields(self) -> None:
        """A pipe cannot be read ahead, so a field that it has long lacked counts as misspelt."""
        for name in self.schema.lacking(list(self._seen)) if self._layouts else ():
            titles = list(next(iter(self._layouts)))
            raise FileError(
                f"{self.name}: there is no field {name!r}, only {brief(titles)}. "
                "If it is only rare, give it on the first line, as null.",
                field=name,
            )

    def _parse(self, line: str, place: int) -> dict[str, Any]:
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", "too deep or too long")
            raise FileError(f"{self.where(place)}: {brief(line)} is not JSON: {reason}.") from None
        if type(record) is not dict:
            raise FileError(f"{self.where(place)}: each line must be one JSON object.")
        for name, value in self.partition.items():
            if not matches(name, list(record)):
                record[name] = value
        for name, path in self._nested.items():
            with contextlib.suppress(KeyError, TypeError):
                record.setdefault(name, functools.reduce(operator.getitem, path, record))
        if (names := self.options.time_from) and (time := self.schema.records.time):
            parts = [next((record[t] for t in record if matches(n, [t])), None) for n in names]
            if None not in parts:
                record[time] = " ".join(map(str, parts))
        return record

    @functools.cached_property
    def _nested(self) -> dict[str, list[str]]:
        return self.schema.nested()

    def _record(self, line: str, place: int) -> dict[str, Any]:
        """A line's fields, under the names that the graph and the result have for them."""
        record = self._parse(line, place)
        if (titles := tuple(record)) not in self._layouts:
            if len(self._layouts) >= _MOST_LAYOUTS:
                self._layouts.clear()
            self._layouts[titles] = self._layout(titles, self.where(place))
        layout = self._layouts[titles]
        return record if layout is None else {name: record[key] for name, key in layout.items()}

    def _layout(self, titles: tuple[str, ...], where: str) -> dict[str, str] | None:
        """Each name's title on a line that has these titles, or None if no field is renamed."""
        self._seen |= dict.fromkeys(filter(self.schema.may_match, titles))
        header, roles = list(dict.fromkeys([*titles, *self._seen])), self.schema.roles
        forms = [folded(title) for title in titles if title in self._seen]
        self._twins |= {form for form in forms if forms.count(form) > 1}
        lacking = (name for name in self.schema.lacking(header) if name != self.schema.records.time)
        header += [name for name in lacking if self.pipe or self.is_in_input(name)]
        layout = {name: header[n] for name, n in self.schema.columns(header, where).items()}
        renamed = {name for name, title in layout.items() if name != title}
        if renamed - roles.keys() and not (self.pipe or self._has_read_headers):
            self.headers()  # An optional field may come later under its exact name.
            return self._layout(titles, where)
        for name, title in layout.items():
            old = self._title_of.setdefault(name, title) if title in self._seen else title
            if name in roles and title not in titles and folded(title) not in self._twins:
                named = {*roles, *([] if self.schema.keeps_all else self.schema.kept)}
                others = (titles[n] for n in matches(title, titles, named))
                title = next(others, title)  # noqa: PLW2901
            if old != title:
                raise FileError(
                    f"{where}: there is a field {title!r}, but on earlier lines {old!r} was read "
                    f"as {name!r}. Spell it one way, or give every line both, if only as null.",
                    field=name,
                )
        return {name: key for name, key in layout.items() if key in titles} if renamed else None

    def _batch(self, records: list[dict[str, Any]], places: list[int]) -> Batch:
        roles = self.schema.roles
        columns = {
            name: self._column(name, [r.get(name) for r in records], places) for name in roles
        }
        for name in (name for name in self.schema.kept if name not in roles):
            columns[name] = _kept([record.get(name) for record in records])
        if self.schema.records.passes_records:
            self._others |= {n: None for record in records for n in record if n not in columns}
            for name in self._others:
                columns[name] = _as_json([record.get(name) for record in records])
        return Batch(pa.table(columns), np.array(places, np.int64))

    def _column(self, name: str, values: list[Any], places: list[int]) -> pa.Array:
        role = self.schema.roles[name]

        def refuse(row: int, reason: str) -> FileError:
            cell = f"the field {name!r} has {brief(values[row])}"
            return FileError(f"{self.where(places[row])}: {cell}, {reason}.", field=name)

        if role is Role.LABEL:
            values = [int(v) if type(v) is float and v.is_integer() else v for v in values]
        types = list(map(type, values))
        kinds = [kind for kind in dict.fromkeys(types) if kind is not type(None)]
        for kind in kinds:
            if kind not in _ALLOWED.get(role, (str, int, float)):
                raise refuse(types.index(kind), f"which is no {role.name.lower()}")
            if role is Role.LABEL and (first := self._label_types.setdefault(name, kind)) != kind:
                raise refuse(
                    types.index(kind), f"but on earlier lines it is of type {first.__name__}"
                )
        if bool in kinds and len(kinds) > 1:
            values = [int(value) if type(value) is bool else value for value in values]
        try:
            with contextlib.suppress(pa.ArrowException, OverflowError):
                return pa.array(values, None if kinds else pa.string())
            return pa.array([None if v is None else str(v) for v in values], pa.string())
        except UnicodeError as error:
            raise refuse(values.index(getattr(error, "object", "")), "which is not text") from None


class SpreadJsonSource(JsonSource):
    """JSON whose records are in an array, or take several lines each. A place is a record."""

    def where(self, place: int) -> str:
        return f"{self.name}, record {place}"

    def estimate(self) -> int | None:
        return None

    def _chunks(self, pipe: Iterator[bytes] | None) -> Iterator[tuple[int, list[str]]]:
        from tflo.files.queries import literal, query

        first = 1
        with tempfile.TemporaryDirectory(prefix="tflo-", ignore_cleanup_errors=True) as folder:
            plain, failure = Path(folder) / "plain.json", f"{self.name} cannot be read as JSON"
            try:  # DuckDB reads only UTF-8.
                with (
                    io.TextIOWrapper(open_bytes(self.path), self.encoding) as text,
                    plain.open("w", encoding="utf-8") as copy,
                ):
                    copy.write(start := text.read(1 << 12))
                    shutil.copyfileobj(text, copy)
            except (UnicodeError, OSError, EOFError, zlib.error) as error:
                advice = " Give --encoding." * isinstance(error, UnicodeError)
                raise FileError(f"{failure}: {error}.{advice}") from None
            form = "array" if start.lstrip().startswith("[") else "unstructured"
            arguments = f"{literal(plain)}, format = '{form}', hive_partitioning = false"
            sql = f"FROM read_json_objects({arguments})"
            for batch in query(sql, plain.parent, failure):
                yield first, batch[0].to_pylist()
                first += len(batch)
        yield first, []
