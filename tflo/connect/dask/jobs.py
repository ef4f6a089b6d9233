"""A graph's description, and its way to the worker processes."""

import contextlib
import dataclasses
import functools
import inspect
import io
import sys
import uuid
from collections.abc import Callable
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from tflo.compiler.kernel import Kernel
from tflo.graph import Build, Graph, describe
from tflo.options import GraphOptions
from tflo.plan.plan import Plan
from tflo.snapshots import envelope
from tflo_cep import Pattern


class Job:
    """What every task of one call needs. A process calls `build` and compiles once for a job."""

    def __init__(
        self, build: Build, options: GraphOptions, reasons: bool, flush: bool, cursor: object = None
    ) -> None:
        # Dask gives each core a task already.
        self._build, self._options = build, GraphOptions(**options)
        self._options["threads"] = options.get("threads", 1)
        self.reasons, self.flush, self.cursor = reasons, flush, cursor
        self._token = uuid.uuid4().hex
        plan = self.plan
        limited = plan.options.max_jump_ns > 0 or plan.period > 0
        self.refuses_jumps = limited and plan.options.clock == "stream"
        """Whether the latest time so far decides if a record can be the next latest."""
        self.lines: list[str] = []
        """The graph as snapshots describe it. A worker may not have its functions' source."""
        if not flush:
            self.lines = envelope.unseal(Graph(plan).snapshot(cursor))["graph"]
        # Now, since what `build` captures may change. Threads need no pickle, so failure can wait.
        with contextlib.suppress(Exception):
            _ = self._pickled

    @functools.cached_property
    def plan(self) -> Plan:
        """The graph."""
        return describe(self._build, self._options)

    @functools.cached_property
    def _pickled(self) -> bytes:
        file = io.BytesIO()
        _Pickler(file).dump({name: value for name, value in vars(self).items() if name != "plan"})
        return file.getvalue()

    def __dask_tokenize__(self) -> str:
        return self._token

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (self._pickled,)


@functools.lru_cache(maxsize=16)
def _received(pickled: bytes) -> Job:
    """A job from the pickle inside a task's own, which is as trusted as any task of Dask's."""
    job = Job.__new__(Job)
    vars(job).update(cloudpickle.loads(pickled), _pickled=pickled)
    return job


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends a built-in operator by its name, and a user's as its functions."""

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
