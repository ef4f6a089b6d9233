"""Gives back as dates and UUIDs the keys and labels that came in as such.

A graph holds each as its usual text, so it matches that text from any source. One word for the
key, and one for each label field, tell the type of the latest value. A word has two bits for each
part of the value, which index `TYPES`.
"""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from datetime import date
from typing import Any
from uuid import UUID

import numpy as np

from tflo.engine.python_values import is_day
from tflo.execution.machine import Machine
from tflo.plan.inputs import Input, label_sources
from tflo.plan.node import Node

TYPES = (str, date, UUID)
KEY = -1
"""The index of the key's word. That of a label's is the index of its input."""
_PARSERS: dict[int, Callable[[str], object]] = {1: date.fromisoformat, 2: UUID}
_MOST_PARTS = 31


def word_of(value: object) -> int:
    """The word for a key or label as it came in."""
    if isinstance(value, tuple | list):
        return joined(map(word_of, value))
    return TYPES.index(UUID if isinstance(value, UUID) else date if is_day(value) else str)


def joined(words: Iterable[int]) -> int:
    """The word of a tuple, given those of its parts."""
    return sum(word << 2 * n for n, word in zip(range(_MOST_PARTS), words, strict=False))


def typed(value: Any, word: int) -> Any:
    """A plain key or label in the types of a word. Text that spells no such value stays text."""
    if type(value) is tuple:
        return tuple(typed(part, word >> 2 * n) for n, part in enumerate(value))
    if type(value) is str and (parse := _PARSERS.get(word & 0b11)):
        with contextlib.suppress(ValueError):
            return parsed if str(parsed := parse(value)) == value else value
    return value


class TextTypes:
    """The words of one graph. Compiled code clears a word when a plain value comes in."""

    def __init__(self, machine: Machine) -> None:
        self._inputs = machine.plan.inputs
        self.words = np.zeros(len(self._inputs) + 1, np.int64)
        self._is_off = False

    def switch_off(self) -> None:
        """Give only text from now on, for a service, which stores and routes the rows' keys."""
        self.words[:], self._is_off = 0, True

    def note(self, index: int, word: int) -> None:
        """Remember the types of the latest value."""
        self.words[index] = 0 if self._is_off else word

    def index_of(self, label: Node) -> int | None:
        """The index of the word of the first field that a node passes on, if there is one."""
        fields = (leaf.op for leaf in label_sources(label) if isinstance(leaf.op, Input))
        return next((self._inputs.index(field) for field in fields if field in self._inputs), None)

    def restored(self, index: int | None, values: list[Any]) -> list[Any]:
        """Plain keys or labels in the types that came in."""
        word = 0 if index is None else int(self.words[index])
        return [typed(value, word) for value in values] if word else values

    def _titles(self) -> list[str]:
        titles = [
            f"{i.field} of {i.origin.name}" if i.origin else str(i.field) for i in self._inputs
        ]
        return [*titles, "key"]

    def saved(self) -> dict[str, int]:
        """The words that are not 0, by the titles of their fields."""
        return {
            t: word for t, word in zip(self._titles(), self.words.tolist(), strict=True) if word
        }

    def load(self, saved: Mapping[str, int]) -> None:
        """The reverse of `saved`."""
        for index, title in enumerate(self._titles()):
            self.note(index, saved.get(title, 0))


def types_of(machine: Machine) -> TextTypes:
    """The machine's `TextTypes`, which is made on first use."""
    if TextTypes not in machine.companions:
        machine.companions[TextTypes] = TextTypes(machine)
    types: TextTypes = machine.companions[TextTypes]
    return types


def entry_of(machine: Machine) -> dict[str, dict[str, int]]:
    """The words as an entry of a snapshot, unless all are 0."""
    saved = types_of(machine).saved()
    return {"text_types": saved} if saved else {}
