"""Finds a record's field by its name, in which a dot may lead into a nested record."""

import functools
from typing import Any

from tflo.adapters.record_errors import has_items, is_record
from tflo.engine.python_values import is_missing

NOT_FOUND: Any = object()


@functools.lru_cache(maxsize=1024)
def splits_of(name: str) -> list[tuple[str, str]]:
    """Each way to cut a name at a dot. A field's own name may have dots too."""
    return [(name[:at], name[at + 1 :]) for at, letter in enumerate(name) if letter == "."]


def _own(record: Any, name: str) -> Any:
    if type(record) is dict:
        return record.get(name, NOT_FOUND)
    if not has_items(record):
        return getattr(record, name, NOT_FOUND)
    try:
        return record[name]
    except (LookupError, ValueError):  # A row of NumPy raises the second.
        return NOT_FOUND


def find(record: Any, name: str) -> Any:
    """A field's value, or `NOT_FOUND`. A field with the exact name comes before a nested one."""
    if (value := _own(record, name)) is not NOT_FOUND:
        return value
    for head, rest in splits_of(name):
        parent = _own(record, head)
        if parent is not NOT_FOUND and (value := find_inside(parent, rest)) is not NOT_FOUND:
            return value
    return NOT_FOUND


def find_inside(parent: Any, name: str) -> Any:
    """`find` in a field's value. Every field of a null is null, as in a column of structs."""
    if type(parent) is not dict and is_missing(parent):
        return None
    return find(parent, name) if type(parent) is dict or is_record(parent) else NOT_FOUND


def value_of(record: Any, name: str) -> Any:
    """`find`, which raises a KeyError for a field that the record lacks."""
    if (value := find(record, name)) is NOT_FOUND:
        raise KeyError(name)
    return value
