"""What a function captures: its globals, its closure and its defaults."""

import contextlib
import dis
import types
from collections.abc import Iterator
from typing import Any

from tflo.fingerprint.syntax import Definition

UNSET: Any = object()


class Scope:
    """The values that a function's names have before it runs."""

    def __init__(self, function: types.FunctionType, node: Definition, owner: object) -> None:
        code, space = function.__code__, function.__globals__
        steps = list(_instructions(code))
        self.assigned = {s.argval for s in steps if s.opname in ("STORE_GLOBAL", "STORE_DEREF")}
        self.captured: dict[str, tuple[object, object]] = {
            s.argval: ((id(space), s.argval), space.get(s.argval, UNSET))
            for s in steps
            if s.opname in ("LOAD_GLOBAL", "STORE_GLOBAL")
        }
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self.captured[name] = (id(cell), ""), UNSET
            with contextlib.suppress(ValueError):  # The cell is empty.
                self.captured[name] = (id(cell), ""), cell.cell_contents
        positional = [a.arg for a in (*node.args.posonlyargs, *node.args.args)]
        if owner is not UNSET and positional:
            self.captured[positional[0]] = None, owner
        given = zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False)
        self.defaults = {**dict(given), **(function.__kwdefaults__ or {})}


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)
