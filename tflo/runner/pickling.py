"""Pickles a job for a worker process, with the operators and patterns that `build` captures."""

import dataclasses
import functools
import inspect
import io
import sys
from collections.abc import Callable
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from tflo.compiler.kernel import Kernel
from tflo_cep import Pattern


def dumps(value: object) -> bytes:
    """Like `cloudpickle.dumps`, but leaves out what operators and patterns have compiled."""
    file = io.BytesIO()
    _Pickler(file).dump(value)
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles a built-in operator by its name, and a user's operator as its functions."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Pattern):  # without the operator that it has cached
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return functools.partial(type(value), **fields), ()
        if not isinstance(value, Kernel):
            return super().reducer_override(value)
        functions = [part.source for part in (value._step, value._callback) if part]
        home, name = sys.modules.get(functions[0].__module__), functions[0].__name__
        if not value.is_users and getattr(home, name, None) is value:
            return getattr, (home, name)
        # A function that travels by value leaves behind the globals that only annotations name.
        hints = [inspect.get_annotations(function, eval_str=True) for function in functions]
        return _operator, (functions, hints, value._state._initial_, value._version)


def _operator(
    functions: list[Callable[..., Any]],
    hints: list[dict[str, Any]],
    state: dict[str, Any],
    version: str | None,
) -> Kernel:
    for function, annotations in zip(functions, hints, strict=True):
        function.__annotations__ = annotations
    kernel = Kernel(functions[0], state, version)
    for callback in functions[1:]:
        kernel.on_timer(callback)
    return kernel
