"""Reads captured values as plain data, in forms that outlast versions of Python and libraries."""

import argparse
import configparser
import dataclasses
import os
import re
import string
import struct
import sys
import threading
from collections.abc import Callable, Mapping, MappingView, Sequence
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np

from tflo.fingerprint.provenance import name_of, package_of
from tflo.fingerprint.scopes import Variable
from tflo.fingerprint.syntax import literal

_PRINTABLE = (date, time, Decimal, Fraction, UUID, PurePath, ZoneInfo, timezone, range, np.dtype)
# The classes whose instances hold no settings: loggers, locks, queues, open files, generators of
# random numbers, counters and sentinels.
_WITHOUT_DATA = re.compile(
    r"(logging|thread|threading|queue|io|asyncio|concurrent|random|numpy\.random)\..*"
    r"|itertools\.count|builtins\.(object|NotImplementedType)|pandas\..*NAType"
)
_ENVIRONMENT = (
    *(os.environ, os.getenv, os.path.expandvars),
    *(getattr(os, name) for name in ("environb", "getenvb") if hasattr(os, name)),
)
_initial: dict[int, tuple[object, dict[str, str]]] = {}


class NotPlainDataError(Exception):
    """A function reads something whose contents tflo cannot hash. The message names it."""


def constant_text(value: Any) -> str | None:
    """The text of a scalar, or None for any other value."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        return f"{value.dtype.name}({value.astype(np.int64)})"
    if isinstance(value, np.generic):
        return f"{value.dtype.name}({value.item()!a})"
    if isinstance(value, timedelta):
        parts = value.days, value.seconds, value.microseconds, getattr(value, "nanoseconds", 0)
        return f"timedelta{parts}"
    if isinstance(value, datetime):
        return f"datetime({value.isoformat()},{getattr(value.tzinfo, 'key', '')})"
    if isinstance(value, re.Pattern):
        return f"pattern({value.pattern!a},{int(value.flags)})"
    if isinstance(value, _PRINTABLE):
        kind = next(kind for kind in _PRINTABLE if isinstance(value, kind))
        return f"{kind.__name__}({str(value)!a})"
    for base in (int, float, str, bytes):
        if isinstance(value, base):
            return literal(base.__getnewargs__(value)[0])  # type: ignore[arg-type]
    return None


def is_environment(value: object) -> bool:
    """Whether a value gives access to the environment variables."""
    return any(value is access for access in _ENVIRONMENT)


def environment_value(access: object, name: str | bytes) -> str | None:
    """What a lookup finds in one of the values for which `is_environment` is true."""
    text = os.fsdecode(name)
    return os.path.expandvars(text) if access is os.path.expandvars else os.environ.get(text)


def contents_of(value: Any) -> object:
    """A library's object as built-in containers and arrays, or None if it holds no data."""
    name = name_of(type(value))
    if isinstance(value, threading.local):
        raise NotPlainDataError("a threading.local, whose data differs from thread to thread")
    if _WITHOUT_DATA.fullmatch(name):
        return None
    if package_of(name) in ("pandas", "polars", "pyarrow") and hasattr(value, "__array__"):
        titles = getattr(value, "column_names" if package_of(name) == "pyarrow" else "columns", ())
        columns = [(title, np.asarray(value[title])) for title in titles] or np.asarray(value)
        return (columns, value.index) if hasattr(value, "axes") else columns  # pandas has labels.
    match value:
        case configparser.RawConfigParser():
            return {section: dict(value.items(section, raw=True)) for section in value}
        case configparser.SectionProxy():
            return value.parser, value.name
        case Mapping():
            return dict(value)
        case Sequence() | MappingView():
            return list(value)  # type: ignore[arg-type]
        case argparse.Namespace():
            return dict(vars(value))
        case BaseException():
            return value.args
        case struct.Struct(format=text) | string.Template(template=text):
            return text
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tzinfo) or package_of(name) == "ipaddress":
        return str(value)
    raise NotPlainDataError(f"an object of the class {name}")


def initial_text(variable: Variable, describe: Callable[[], str]) -> str:
    """What `describe` returned when this process first met a variable.

    A function changes its variables as it runs. A graph that is compiled later must still have the
    fingerprint of the first, which is also the fingerprint after a restart.
    """
    # Dicts, lists and cells have no weak references. So each holder is kept, which keeps its id
    # unique, until nothing but this table refers to it.
    for number, entry in _initial.copy().items():
        if sys.getrefcount(entry[0]) <= 2:
            _initial.pop(number, None)
    _, texts = _initial.setdefault(id(variable.holder), (variable.holder, {}))
    return texts.get(variable.name) or texts.setdefault(variable.name, describe())
