"""Matches a file's columns to a graph's fields, and tracks the types of keys and labels."""

import re
from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa

from tflo.files.errors import FileError, brief
from tflo.runner.job import Job
from tflo.runner.schema import LabelType
from tflo.runner.summary import SnapshotSummary


def folded(name: str) -> str:
    """The form that all spellings of a column's name share.

    >>> folded(" Sensor ID") == folded("sensor_id")
    True
    """
    return re.sub(r"[\s_-]+", "", name).casefold()


class InputSchema:
    """The columns that one run reads. `state` is the snapshot that the run resumes, if any."""

    def __init__(self, job: Job, state: SnapshotSummary | None) -> None:
        self.graph, self.roles = job.schema, job.schema.roles
        self._mentions = job.mentions()
        self.label_types = self.graph.label_types()
        """The types that keys and labels are read as. Others take the type of their first file."""
        self._spellings: dict[str, set[str]] = defaultdict(set)
        for name in (name for mentions in self._mentions for name in mentions.names):
            self._spellings[folded(name)].add(name)
        if state:
            self._follow(state)

    def _expect(self, name: str | None, types: set[type], claim: str) -> None:
        is_mixed = name in self.label_types and len(self.label_types[name].types) > 1
        if name is not None and types and not is_mixed:
            names = " and ".join(sorted(kind.__name__ for kind in types))
            self.label_types[name] = LabelType(types, f"the state's {claim} {names}")

    def _follow(self, state: SnapshotSummary) -> None:
        """Read keys and labels as the types that they have in a snapshot, so that they match."""
        for index, name in enumerate(self.graph.keys):
            parts = (key[index] for key in state.keys) if self.graph.key_is_list else state.keys
            self._expect(name, set(map(type, parts)), "keys are")
        # A snapshot does not say which field a label came from.
        labels, known = self.graph.labels, self.label_types
        types = set(map(type, set(state.labels) - self.graph.constants()))
        types -= {kind for name in known if name in labels for kind in known[name].types}
        if len(labels) > 1:
            types = types | {str} if types - {str} and None not in labels else set()
        for name in labels - known.keys():
            self._expect(name, types, "labels may be")

    def columns(self, header: Sequence[str], where: str) -> dict[str, int]:
        """The index in a header of each field to read. `where` is the header's place, for errors.

        Functions get the other columns too, each under the spellings that they have for it.
        """
        found = {name: _find(name, header, where) for name in self.roles}
        if self.graph.passes_records:
            taken, titles = set(found.values()), [title.strip() for title in header]
            for index, title in enumerate(titles):
                if title and index not in taken:
                    spellings = self._spellings[folded(title)] - ({*titles, *found} - {title})
                    for name in sorted(spellings) or [title]:
                        found.setdefault(name, index)
        return found

    def texts_beside(self, name: str) -> pa.Array:
        """The texts, in lower case, of the functions and policies that name a column."""
        texts = (text for each in self._mentions if name in each.names for text in each.texts)
        return pa.array([text.lower() for text in texts if text.isascii()], pa.string())

    def compares(self, name: str, text: str) -> bool:
        """Whether a function that names a column compares something with a text, in any case."""
        naming = (each for each in self._mentions if name in each.names)
        return any(text in map(str.lower, each.compared) for each in naming)


def _find(name: str, header: Sequence[str], where: str) -> int:
    exact = [index for index, title in enumerate(header) if title == name]
    matches = exact or [n for n, title in enumerate(header) if folded(title) == folded(name)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        titles = brief([header[index] for index in matches])
        problem = f"the field {name!r} could be any of {titles}. Rename one."
    else:
        problem = f"there is no field {name!r}, only {brief(list(header))}."
    raise FileError(f"{where}: {problem}", field=name)
