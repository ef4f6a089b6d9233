"""Refuses a key or label that looks like another but can never equal it, such as "7" and 7.

That happens when a backfill has ints and the live stream has text, or the reverse. The checks are
in Python, and run only once both kinds of value have been seen.
"""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any
from uuid import UUID

import numpy as np

from tflo.engine import dictionaries
from tflo.engine.dictionaries import Dictionary
from tflo.engine.python_values import code_of
from tflo.execution.machine import Machine
from tflo.native.jit import native
from tflo.plan.fields import Field
from tflo.plan.inputs import Input, compared_labels, label_sources
from tflo.plan.node import Node
from tflo.plan.scope import Scope

BITS = {int: 1, str: 2}
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,99}")
_ADVICE = "Give the field one type throughout, with int() or str()"
_SPELLING_ADVICE = (
    "Give the field as a UUID or a date throughout, as with uuid.UUID(text), "
    "uuid.UUID(bytes=data) or date.fromisoformat(text[:10])"
)
_UUID = re.compile(r"[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}")
_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_MIDNIGHTS = [
    f"{gap}00:00:00{fraction}{zone}"
    for gap in "T "
    for fraction in ("", ".000", ".000000")
    for zone in ("", "Z", "+00:00")
]
_TRUE_FOR = {"no": "yes", "n": "y", "0": "1", "f": "t", "off": "on", "false": "true"}


@native
def bit_of(table: Dictionary, code: int) -> int:
    """The bit in `BITS` of a label's type, or 0 for a bool. Bytes count as text."""
    kind = dictionaries.content(table, code)[0]
    is_text = kind in (dictionaries.STR, dictionaries.BYTES)
    return (kind in (dictionaries.INT, dictionaries.BIG_INT)) + 2 * is_text


def look_alike(value: object) -> object:
    """The text that spells an int, the int that a text spells, or else None."""
    if type(value) is int:
        return str(value) if abs(value) < 10**100 else None
    return int(value) if type(value) is str and _WHOLE.fullmatch(value) else None


def _other_spellings(value: object) -> list[Any]:
    """The other common ways to write a UUID or a date."""
    known: list[Any] = []
    if (type(value) is bytes and len(value) == 16) or (
        type(value) is str and _UUID.fullmatch(value)
    ):
        own = UUID(value) if isinstance(value, str) else UUID(bytes=value)
        known = [str(own), str(own).upper(), own.hex, own.bytes]
    elif type(value) is str and _DAY.match(value) and value[10:] in ("", *_MIDNIGHTS):
        known = [value[:10]] if value[10:] else [value + time for time in _MIDNIGHTS]
    return [other for other in dict.fromkeys(known) if other != value]


def twins_of(part: object) -> list[Any]:
    """All that looks like a key, or like a part of one."""
    twin = look_alike(part)
    return _other_spellings(part) if twin is None else [twin]


def key_field_of(plan: Scope) -> Field:
    """A field that stands for the whole key in error messages."""
    return Field(", ".join(plan.key_titles)) if plan.key_is_list else plan.key_fields[0]


def _has_both_types(keys: Dictionary, index: int) -> bool:
    """Whether this part of the key has been both an int and text that starts like one."""
    return keys.spellings >> (2 * index % 62) & 0b11 == 0b11


def may_have_look_alikes(keys: Dictionary) -> bool:
    """Whether any part of the key has had both types."""
    return any(_has_both_types(keys, index) for index in range(31))


def look_alike_keys(keys: Dictionary, key: object, peers: Sequence[Dictionary] = ()) -> list[Any]:
    """The keys in a dictionary, or in those of its peers, that look like this one."""
    parts = key if isinstance(key, tuple) else (key,)
    spellings = []
    for index, part in enumerate(parts):
        spellings.append([part, *twins_of(part)] if _has_both_types(keys, index) else [part])
    twins = itertools.islice(itertools.product(*spellings), 1, 1024)
    whole = twins if isinstance(key, tuple) else (twin for (twin,) in twins)
    return [twin for twin in whole if any(code_of(each, twin) >= 0 for each in (keys, *peers))]


def key_reason(twin: Any, key: Any = None) -> str:
    """The reason to give for refusing a key that looks like `twin`."""
    pairs = zip(key, twin, strict=True) if isinstance(key, tuple) else [(key, twin)]
    is_respelled = any(other in _other_spellings(part) for part, other in pairs)
    advice = _SPELLING_ADVICE if is_respelled else _ADVICE
    return f"the graph has the key {twin!r}, which looks the same yet is another key. {advice}"


def label_reason(twin: object) -> str:
    """The reason to give for refusing a label that is compared with `twin`."""
    return (
        f"the graph compares it with {twin!r}, which looks the same and never equals it. {_ADVICE}"
    )


def check_key(keys: Dictionary, peers: Sequence[Dictionary], key: object) -> None:
    """Raise a ValueError if a new key looks like another."""
    for twin in look_alike_keys(keys, key, peers):
        raise ValueError(key_reason(twin, key))


def condition_labels(nodes: Iterable[Node]) -> set[Input]:
    """The label fields that some nodes use as conditions."""
    labels = (label for node in nodes for label in node.op.truth_labels(node))
    leaves = (leaf.op for label in labels for leaf in label_sources(label))
    return {op for op in leaves if isinstance(op, Input)}


def _meaning_true(label: str | bytes) -> str | bytes:
    """A guess at the label that means true, in a field that has this one."""
    if isinstance(label, bytes):
        return str(_meaning_true(label.decode(errors="replace"))).encode()
    if label.lower() in _TRUE_FOR.values():
        return label
    word = _TRUE_FOR.get(label.lower(), "true")
    return word.upper() if label.isupper() else word.title() if label.istitle() else word


class LabelChecker:
    """Checks the labels of each field against what it is compared with, or used as."""

    def __init__(self, machine: Machine) -> None:
        self._labels, self._inputs = machine.core.labels, machine.plan.inputs
        self._compared = compared_labels(machine.plan.definition)
        self._conditions = condition_labels(machine.plan.definition)
        self.doubtful = np.zeros(len(self._inputs), np.int64)
        """For each input, the bits of the types of label that must be given to `check`."""
        self.restart([])

    def restart(self, labels: Iterable[object]) -> None:
        """Forget the types seen so far, except those of the labels in a restored state."""
        types = set(map(type, labels)) & set(BITS)
        # If the state has both types, nothing tells which field had which.
        self._seen = {source: set(types if len(types) == 1 else ()) for source in self._compared}
        self._update()

    def _met(self, source: Input) -> set[type]:
        return set().union(*(self._seen[other] for other in self._compared[source].fields))

    def _update(self) -> None:
        for source, (constants, fields) in self._compared.items():
            twins = {look_alike(constant) for constant in constants} - constants
            doubtful = set(map(type, twins))
            if fields:
                doubtful |= {
                    t for t in BITS if t not in self._seen[source] or self._met(source) - {t}
                }
            self.doubtful[self._inputs.index(source)] = sum(BITS.get(t, 0) for t in doubtful)
        for source in self._conditions:
            self.doubtful[self._inputs.index(source)] = sum(BITS.values())

    def check(self, source: Input, label: object) -> None:
        """Raise a ValueError if a label looks like one that it is compared with.

        One that is used as a condition must be true or false.
        """
        if source in self._conditions and label not in (False, True, None):
            name = source.field.source
            field = f"t.field({name!r})" if isinstance(name, str) else "t.field(...)"
            test = f"== {_meaning_true(label)!r}" if isinstance(label, str | bytes) else "!= 0"
            raise ValueError(
                "the graph uses it as a condition, which must be True, False, 1 or 0. Compare it "
                f"with the value that means true, as in {field} {test}, or give the field bools"
            )
        if source not in self._compared:
            return
        twin, constants = look_alike(label), self._compared[source].constants
        if twin is not None and label not in constants:
            is_constant = any(type(one) is type(twin) and one == twin for one in constants)
            if is_constant or (
                type(twin) in self._met(source) and code_of(self._labels, twin) >= 0
            ):
                raise ValueError(label_reason(twin))
        if type(label) in BITS and type(label) not in self._seen[source]:
            self._seen[source].add(type(label))
            self._update()


def label_checker(machine: Machine) -> LabelChecker:
    """The machine's label checker, which is made on first use."""
    if LabelChecker not in machine.companions:
        machine.companions[LabelChecker] = LabelChecker(machine)
    checker: LabelChecker = machine.companions[LabelChecker]
    return checker
