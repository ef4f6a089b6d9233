"""Sends a graph's definition to another process, when a user pickles the graph.

tflo itself never stores a pickle, and never unpickles data.
"""

import pickle
from typing import Any


class _Cloudpickled:
    """Stands for a value in a pickle, and turns back into that value when it is loaded."""

    def __init__(self, value: object) -> None:
        import cloudpickle

        self._data = cloudpickle.dumps(value)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._data,)


def portable(definition: object) -> object:
    """A graph's definition in a form that any pickler takes, even if it has lambdas or closures."""
    try:
        pickle.dumps(definition)
    except Exception:
        try:
            return _Cloudpickled(definition)
        except Exception as error:
            raise TypeError(
                f"The graph's build function or options cannot be pickled ({error}). Define them "
                "at the top of a module, or install cloudpickle. Or send graph.snapshot() to the "
                "other process, compile the graph there, and restore it."
            ) from error
    return definition
