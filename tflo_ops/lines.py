"""Errors for the results that have several lines, such as those of `macd`."""

from typing import Any, NoReturn, TypeVar

from tflo.plan.node import Expression

C = TypeVar("C", bound=type)


def _lacking(lines: Any, name: str) -> NoReturn:
    kind, first = type(lines).__name__, lines[0]
    problem = f"{kind} has no attribute {name!r}. Its lines are {', '.join(lines._fields)}."
    if isinstance(first, Expression) and not name.startswith("_") and hasattr(type(first), name):
        problem += f" Call {name} on one of them, as in result.{lines._fields[0]}.{name}(...)."
    raise AttributeError(problem, name=name, obj=lines)


def several_lines(cls: C) -> C:
    """Make a named tuple of expressions say what to do if it is taken for one expression."""
    cls.__getattr__ = _lacking  # type: ignore[attr-defined]
    return cls
