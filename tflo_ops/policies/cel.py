"""Policies in the Common Expression Language, run by cel-cpp."""

import math
import operator
import re
from typing import Any

from tflo.adapters.documents import Dialect
from tflo.adapters.record_errors import VerdictError
from tflo.extras import require

cel = require("cel_expr_python.cel", "cel")
_strings = require("cel_expr_python.ext.ext_strings", "cel")
_math = require("cel_expr_python.ext.ext_math", "cel")
require("google", "cel")
_durations = require("google.protobuf.duration_pb2", "cel")
_timestamps = require("google.protobuf.timestamp_pb2", "cel")
_wrappers = require("google.protobuf.wrappers_pb2", "cel")

_TOKENS = re.compile(
    r"""//[^\n]*
    | [bB]?[rR][bB]?(?P<raw>'{3}|"{3}|'|").*?(?P=raw)
    | [bB]?(?P<quote>'{3}|"{3}|'|")(?:\\.|[^\\])*?(?P=quote)
    | \.\s*\w+ | \d\w* | (?P<call>\w+)\s*\( | (?P<name>[A-Za-z_]\w*)""",
    re.VERBOSE | re.DOTALL,
)
_KEYWORDS = {"true", "false", "null", "in"}
_TYPES = {
    "bool",
    "bytes",
    "double",
    "dyn",
    "int",
    "list",
    "map",
    "null_type",
    "string",
    "type",
    "uint",
}
_ARITHMETIC = {
    "_+_": operator.add,
    "_-_": operator.sub,
    "_*_": operator.mul,
    "_/_": operator.truediv,
    "_%_": math.fmod,
}


def _number(value: float) -> float:
    """Convert a number to a double, as pandas does beside a null. Large ints stay exact."""
    is_large_int = type(value) is int and abs(value) > 2**53 and -(2**63) <= value < 2**64
    return value if is_large_int else float(value)


def _text(value: str) -> Any:
    if not value.isascii():
        value.encode()  # A lone surrogate raises here.
    return _wrappers.StringValue(value=value) if "\0" in value else value


def _duration(ns: int) -> Any:
    duration = _durations.Duration()
    duration.FromNanoseconds(ns)
    return duration


# The binding cuts text and bytes at a NUL unless they come in a message.
_DIALECT = Dialect(
    number=_number,
    text=_text,
    binary=lambda value: _wrappers.BytesValue(value=value),
    moment=lambda ns: _timestamps.Timestamp(seconds=ns // 10**9, nanos=ns % 10**9),
    duration=_duration,
)


def _mixed_arithmetic() -> Any:
    """Add arithmetic between doubles and ints, which CEL lacks. A record's numbers are doubles."""
    double, whole, functions = cel.Type.DOUBLE, cel.Type.INT, []
    for name, function in _ARITHMETIC.items():
        pairs = [[double, whole], [whole, double]] + [[double, double]] * (name == "_%_")
        overloads = [
            cel.Overload(f"{name}{number}", double, pair, impl=function)
            for number, pair in enumerate(pairs)
        ]
        functions.append(cel.FunctionDecl(name, overloads))
    return cel.CelExtension("mixed_arithmetic", functions)


class CelProgram:
    """A compiled CEL expression. `reads` lists the names in it that may be fields."""

    def __init__(self, text: str) -> None:
        tokens = list(_TOKENS.finditer(text))
        names = {token["name"] for token in tokens if token["name"]} - _KEYWORDS
        if any(token["call"] == "type" for token in tokens):
            names -= _TYPES
        self.reads = tuple(sorted(names))
        # No variable may have a type's name, but fields such as `type` and `bytes` are common.
        self._aliases = aliases = {name: f"_{name}_" for name in names & _TYPES}
        text = _TOKENS.sub(lambda token: aliases.get(token["name"], token[0]), text)
        self._environment = cel.NewEnv(
            variables={aliases.get(name, name): cel.Type.DYN for name in names},
            extensions=[_mixed_arithmetic(), _strings.ExtStrings(), _math.ExtMath()],
        )
        try:
            self._expression = self._environment.compile(text)
        except RuntimeError as error:
            raise VerdictError(_reason(error)) from None

    def decide(self, record: Any) -> object:
        """Evaluate the expression for a record."""
        data = _DIALECT.document(record, self.reads)
        for name, alias in self._aliases.items():
            if name in data:
                data[alias] = data.pop(name)
        try:
            result = self._expression.eval(data=data)
        except RuntimeError as error:
            raise VerdictError(_reason(error)) from None
        value = result.plain_value()
        if type(value) is not bool and result.type() == cel.Type.ERROR:
            raise VerdictError(_reason(value))
        return value


def _reason(error: object) -> str:
    text = re.sub(r"^[A-Z_]+: | \[[A-Z_]+\]$", "", str(error))
    if missing := re.match(r'No value with name "(\w+)"', text):
        return f"it has no field {missing[1]!r}."
    return (
        f"{text}. Test for null first, as in `x != null && x > 0`." if "null_type" in text else text
    )
