"""Tracks the type of each key and label, so that equal values match in all files and the state."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from tflo.files.date_spellings import is_date
from tflo.files.label_spellings import Spelling, spelling_of
from tflo.runner.schema import LabelField, LabelType, Schema
from tflo.runner.summary import SnapshotSummary


class LabelTypes:
    """The types that one run reads keys and labels as. `state` is the snapshot that it resumes.

    A type comes from the state, else from the graph, else from the first file that has a value.
    Fields whose values are matched up, such as a key in two sources, form a group with one type.
    """

    def __init__(self, schema: Schema, state: SnapshotSummary | None) -> None:
        self._groups: dict[LabelField, frozenset[LabelField]] = {}
        for fields in schema.matching_labels():
            merged = frozenset(member for field in fields for member in self._group(field))
            self._groups |= dict.fromkeys(merged, merged)
        self._types = {self._group(field): kind for field, kind in schema.label_types().items()}
        self._spellings = defaultdict[frozenset[LabelField], dict[object, Spelling]](dict)
        dates = [each for each in schema.constants() if isinstance(each, str) and is_date(each)]
        self._has_other_dates = not all(spelling_of([each], "").is_iso for each in dates)
        if state:
            self._follow_keys(schema, state)
            self._follow_labels(schema, state)

    def __contains__(self, field: LabelField) -> bool:
        return self._group(field) in self._types

    def settle(self, field: LabelField, seen: LabelType) -> LabelType:
        """The type to read a field as. If it has none yet, it gets the one that was `seen`."""
        return self._types.setdefault(self._group(field), seen)

    def clash(self, field: LabelField, seen: Spelling) -> Spelling | None:
        """Note a file's spelling, and give that of the state or another file if it differs."""
        known, earlier = self._types.get(group := self._group(field)), self._spellings[group]
        if known and {int, bool} & {*known.types}:  # Each cell is checked as it is converted.
            return None
        earlier.setdefault((seen.traits, seen.shortest), seen)
        return next(filter(seen.clash, list(earlier.values())), None)

    def wants_iso_dates(self, field: LabelField) -> bool:
        """Whether the state or an earlier file has a field as dates, or as their ISO text.

        If the graph has a date in another spelling, it may be compared with the field as it is.
        """
        earlier = list(self._spellings[self._group(field)].values())
        return not self._has_other_dates and any(each.is_iso for each in earlier)

    def _group(self, field: LabelField) -> frozenset[LabelField]:
        return self._groups.get(field, frozenset([field]))

    def _expect(self, field: LabelField, types: set[type], claim: str) -> None:
        known = self._types.get(group := self._group(field))
        if field[1] is not None and types and not (known and len(known.types) > 1):
            names = " and ".join(sorted(kind.__name__ for kind in types))
            self._types[group] = LabelType(types, f"the state's {claim} {names}")

    def _follow_keys(self, schema: Schema, state: SnapshotSummary) -> None:
        def follow(names: Sequence[str | None], keys: Collection[Any], are_tuples: bool) -> None:
            for index, name in enumerate(names):
                parts = [key[index] for key in keys] if are_tuples else keys
                self._expect((None, name), set(map(type, parts)), "keys are")
                if name is not None:
                    self.clash((None, name), spelling_of(parts, "the state"))

        for (fields, is_list), keys in zip(schema.over_keys, state.over_keys, strict=True):
            follow(fields, keys, is_list)
        follow(schema.keys, state.keys, schema.key_is_list)

    def _follow_labels(self, schema: Schema, state: SnapshotSummary) -> None:
        """A snapshot does not say which field a label came from, so several fields leave doubt."""
        groups = set(map(self._group, schema.labels))
        types = set(map(type, set(state.labels) - schema.constants()))
        types -= {
            kind for group in groups & self._types.keys() for kind in self._types[group].types
        }
        if len(groups) > 1:
            has_function = any(name is None for _, name in schema.labels)
            types = types | {str} if types - {str} and not has_function else set()
        for field in [field for field in schema.labels if field not in self]:
            self._expect(field, types, "labels may be")
