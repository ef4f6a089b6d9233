"""Policies: conditions over a whole record. The engine reads a policy as it reads a field."""

import json
import reprlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tflo.adapters import record_errors
from tflo.adapters.documents import PLAIN, plain_value
from tflo.adapters.record_store import record_of
from tflo.plan.fields import Field, identity_of_callable
from tflo.rows import Record

_short = reprlib.Repr()
_short.maxstring = 200


@dataclass(frozen=True)
class _Verdict:
    """A policy as a function of the record. Two are equal if their definitions are."""

    definition: tuple[Any, ...]
    title: str = field(compare=False)
    decide: Callable[[Any], object] = field(compare=False)

    def __hash__(self) -> int:
        return hash(self.definition[0])  # A user's callable need not be hashable.

    @property
    def __name__(self) -> str:
        return self.title

    def __call__(self, record: Any) -> float:
        verdict = self.decide(record)
        if type(verdict) is not bool and type(verdict) is not np.bool_:
            raise record_errors.VerdictError(f"it gave {_short.repr(verdict)}, which is no bool.")
        return float(verdict)


@dataclass(frozen=True)
class _Policy(Field):
    source: _Verdict

    def identity(self, version: str | None) -> str:
        language, *parts = self.source.definition
        if language == "test":
            return identity_of_callable(parts[0], self.version or version)
        return f"{language}({json.dumps(parts)[1:-1]})"

    def __str__(self) -> str:
        return f"policy {self.source.title}"


def cel(text: str) -> Field:
    """The policy of `Builder.cel`."""
    from tflo_ops.policies.cel import CelProgram

    return _from_text(CelProgram, "cel", text)


def rego(source: str, query: str) -> Field:
    """The policy of `Builder.rego`."""
    from tflo_ops.policies.rego import RegoProgram

    return _from_text(RegoProgram, "rego", source, query)


def _from_text(make: Callable[..., Any], language: str, *texts: str) -> Field:
    for text in texts:
        if not isinstance(text, str):
            raise TypeError(f"t.{language} needs text, but got {_short.repr(text)}.")
    title = f"{language}({_short.repr(texts[-1])})"
    try:
        if any("\0" in text for text in texts):  # Both libraries would stop reading there.
            raise record_errors.VerdictError("it has a NUL character.")
        program = make(*texts)
    except record_errors.VerdictError as reason:
        raise ValueError(f"The policy {title} is not valid: {reason}") from None
    return _Policy(_Verdict((language, *texts), title, program.decide), reads=program.reads)


def test(function: Callable[[Any], object], version: str | None) -> Field:
    """The policy of `Builder.test`."""
    if not callable(function):
        raise TypeError(f"t.test needs a function of the record, but got {_short.repr(function)}.")
    title = f"test({getattr(function, '__name__', type(function).__name__)})"
    verdict = _Verdict(("test", function), title, lambda record: function(_PlainRecord(record)))
    return _Policy(verdict, version)


class _PlainRecord(Record):
    """A record's fields as plain values. An object's properties and methods show through."""

    __slots__ = ("_original_",)

    def __init__(self, record: Any) -> None:
        fields = record if type(record) is dict else vars(record_of(record))
        own = self.__dict__
        for name, value in fields.items():
            own[name] = value if type(value) in PLAIN else plain_value(value)
        object.__setattr__(self, "_original_", record)

    def __getattr__(self, name: str) -> Any:
        if record_errors.has_items(self._original_):
            raise AttributeError(f"The record has no field {name!r}. It has {list(self)}.")
        return plain_value(getattr(self._original_, name))
