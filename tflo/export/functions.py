"""Names the Python functions that a graph calls, so that JavaScript can supply its own."""

import re
from collections.abc import Callable
from typing import Any

from tflo.plan.fields import Field


class Functions:
    """Each function's name, which is unique in the graph."""

    def __init__(self) -> None:
        self.names: dict[int, str] = {}

    def name_of(self, function: Callable[..., Any], role: str) -> str:
        """A function's own name or, if it has none, its role. A repeated one gets a number."""
        if id(function) not in self.names:
            # A policy is called test(its_function), cel(its text) or rego(its text).
            own = re.split(r"[()]", getattr(function, "__name__", "").removeprefix("test("))[0]
            stem = name = own if own.isidentifier() else role
            for number in range(2, len(self.names) + 2):
                name = f"{stem}_{number}" if name in self.names.values() else name
            self.names[id(function)] = name
        return self.names[id(function)]

    def field(self, field: Field, role: str) -> dict[str, Any]:
        """How the wrapper reads a field, and what its errors call it."""
        if isinstance(field.source, str):
            return {"name": field.source, "title": str(field)}
        name = self.name_of(field.source, role)
        return {"function": name, "title": f"function {name}", "reads": list(field.reads or ())}
