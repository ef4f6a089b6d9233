"""Matches a file's columns to a graph's fields, and to the columns that a run keeps."""

import functools
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import pyarrow as pa

from tflo.errors import brief
from tflo.files.errors import FileError
from tflo.files.label_types import LabelTypes
from tflo.runner.job import Job
from tflo.runner.schema import RecordSchema, Role


class Header(NamedTuple):
    """The titles of a file's columns, or the fields of a line of JSON, and their place in words."""

    titles: Sequence[str]
    where: str


@functools.lru_cache(maxsize=1 << 12)
def folded(name: str) -> str:
    """The form that all spellings of a column's name share.

    >>> folded(" Sensor ID") == folded("sensor_id")
    True
    """
    return re.sub(r"[\s_-]+", "", name).casefold()


class InputSchema:
    """The columns that a run reads from the files of one input: a source, or the queries."""

    def __init__(self, job: Job, records: RecordSchema, label_types: LabelTypes) -> None:
        self.records, self.roles, self.label_types = records, dict(records.roles), label_types
        self.output_count = len(job.schema.outputs)
        self.is_main = records is job.schema.main
        self.currencies: dict[str, str] = {}
        """The sign of the first amount in each column, in any of the files."""
        self.kept: list[str] = []
        """The columns that go into the result. They are null for a file that lacks them."""
        self.keeps_all = False
        self._mentions = job.mentions() if records.passes_records else []
        self._spellings: dict[str, set[str]] = defaultdict(set)
        for name in (name for mentions in self._mentions for name in mentions.names):
            self._spellings[folded(name)].add(name)

    def keep_all(self, headers: Iterable[Header], keys: Iterable[str] = ()) -> None:
        """Keep each column that any header has. Those of `keys` that one has are read as keys."""
        keys = list(keys)
        for titles, where in headers:
            self.roles = {name: Role.LABEL for name in keys if matches(name, titles)} | self.roles
            present = [name for name in (*self.kept, *self.roles) if matches(name, titles)]
            known = {_find(name, titles, where): name for name in present}
            names = (known.get(index, title.strip()) for index, title in enumerate(titles))
            self.kept = list(dict.fromkeys([*self.kept, *filter(None, names)]))
        self.kept += [name for name in self.roles if name not in self.kept]
        self.keeps_all = True

    def keep(self, names: Iterable[str], headers: Iterable[Header]) -> None:
        """Keep some columns, each of which must be in at least one header."""
        headers = list(headers)

        def spelled(name: str) -> str:
            """The graph's spelling of a name, unless a file has both as columns."""
            roles = [r for r in self.roles if not any({r, name} <= {*h.titles} for h in headers)]
            found = [] if name in self.roles else matches(name, roles)
            return roles[found[0]] if found else name

        self.kept = list(dict.fromkeys(map(spelled, names)))
        for name in self.kept:
            if headers and not any(matches(name, header.titles) for header in headers):
                _find(name, *headers[0])

    def may_match(self, title: str) -> bool:
        """Whether a title is a spelling of a name that the graph, a function or `keep` has."""
        form = folded(title)
        return bool(self._spellings.get(form)) or form in map(folded, (*self.roles, *self.kept))

    def lacking(self, header: Sequence[str]) -> list[str]:
        """The graph's fields that a header does not have."""
        names = {*self.roles, *self.kept}
        return [name for name in self.roles if not matches(name, header, names)]

    def nested(self) -> dict[str, list[str]]:
        """The path of each name with a dot, which may be that of a field inside another."""
        return {name: name.split(".") for name in (*self.roles, *self.kept) if "." in name}

    def columns(self, header: Sequence[str], where: str) -> dict[str, int]:
        """The index in a header of each field to read. `where` is the header's place, for errors.

        Functions get the other columns too, each under the spellings that they have for it.
        """
        names = {*self.roles, *self.kept}
        if self.records.time in self.lacking(header) and (advice := time_advice(header)):
            problem = f"there is no field {self.records.time!r}, only {brief(list(header))}."
            raise FileError(f"{where}: {problem}{advice}", field=self.records.time)
        found = {name: _find(name, header, where, names) for name in self.roles}
        titles, kept = [title.strip() for title in header], self._kept_in(header, where)
        if self.records.passes_records:
            taken = set(found.values())
            for index, title in enumerate(titles):
                if title and index not in taken:
                    spellings = self._spellings[folded(title)] - ({*titles, *found} - {title})
                    for name in sorted(spellings) or [title]:
                        found.setdefault(name, index)
        return found | kept

    def _kept_in(self, header: Sequence[str], where: str) -> dict[str, int]:
        names = {*self.roles, *self.kept}
        present = (name for name in self.kept if matches(name, header, names))
        kept = {name: _find(name, header, where, names) for name in present}
        others = (title for n, title in enumerate(header) if n not in kept.values())
        if self.keeps_all and (new := next(filter(str.strip, others), None)):
            # Only a pipe gets here, since the headers of files are all read first.
            raise FileError(
                f"{where}: the field {new!r} cannot be kept, since the first line lacks it. "
                "Give that line every field, if only as null.",
                field=new,
            )
        return kept

    def texts_beside(self, name: str) -> pa.Array:
        """The texts, in lower case, of the functions and policies that name a column."""
        texts = (text for each in self._mentions if name in each.names for text in each.texts)
        return pa.array([text.lower() for text in texts if text.isascii()], pa.string())

    def compares(self, name: str, text: str) -> bool:
        """Whether a function that names a column compares something with a text, in any case."""
        naming = (each for each in self._mentions if name in each.names)
        return any(text in map(str.lower, each.compared) for each in naming)


def time_advice(header: Sequence[str]) -> str:
    """What to give if a header seems to have the date and the time of day in two columns."""
    dates = [title.strip() for title in header if re.search("date|datum|day|fecha", folded(title))]
    clocks = [
        title.strip() for title in header if re.search("time|zeit|h(ou|eu|o)r", folded(title))
    ]
    if not (pairs := [f"{date},{clock}" for date in dates for clock in clocks if date != clock]):
        return ""
    return f" If the date and the time are in two columns, give --time-from {shlex.quote(pairs[0])}"


def matches(name: str, header: Sequence[str], taken: Collection[str] = ()) -> list[int]:
    """The columns that a name may mean. A title in `taken` is another field's exact name."""
    exact = [index for index, title in enumerate(header) if title == name]
    free = ((index, title) for index, title in enumerate(header) if title not in taken)
    return exact or [index for index, title in free if folded(title) == folded(name)]


def _find(name: str, header: Sequence[str], where: str, taken: Collection[str] = ()) -> int:
    found = matches(name, header, taken)
    if len(found) == 1:
        return found[0]
    if found:
        titles = brief([header[index] for index in found])
        problem = f"the field {name!r} could be any of {titles}. Rename one."
    else:
        problem = f"there is no field {name!r}, only {brief(list(header))}."
    raise FileError(f"{where}: {problem}", field=name)
