"""Reaches an accumulator by its name. Each reactor that reads it has a copy of its state."""

import asyncio
import weakref
from typing import Any

from tflo.reactor.runtime.handles import ReactorHandle
from tflo.reactor.runtime.runtime import Runtime
from tflo.reactor.server.refusals import blaming_request, invalid
from tflo.service.errors import UnknownNameError

_compiling = weakref.WeakKeyDictionary[object, asyncio.Task[None]]()
"""For each window that has been peeked at, the task that compiles its lookup."""


def readers(runtime: Runtime, source: str, reactor: str | None = None) -> list[ReactorHandle]:
    """The reactors that read an accumulator, or only the named one. There is at least one."""
    handles = runtime.reactors.values() if reactor is None else [runtime.reactor(reactor)]
    if found := [handle for handle in handles if source in handle.spec.accumulators]:
        return found
    names = sorted({name for handle in handles for name in handle.spec.accumulators})
    raise UnknownNameError(f"There is no accumulator {source!r}. There are {names}.")


def check_destination(runtime: Runtime, source: str, side: str | None) -> None:
    """Refuse an accumulator that no reactor reads, or a side source or table that it lacks."""
    for handle in readers(runtime, source):
        sides = sorted(window.sides) if (window := handle.running.windows.get(source)) else []
        if side is not None and side not in sides:
            raise invalid(f"{source!r} has no side source or table {side!r}. It has {sides}.")


async def peek(handle: ReactorHandle, source: str, record: dict[str, Any]) -> Any:
    """The row that a record would get, or a refusal that says what is wrong with the record."""
    if record and all(isinstance(value, list) for value in record.values()):
        raise invalid("A lookup takes one record, but this has a list for every field.")
    if window := handle.running.windows.get(source):
        if window not in _compiling:  # That can take seconds, in which the loop must go on.
            _compiling[window] = asyncio.create_task(asyncio.to_thread(window.prepare_peeks))
        await asyncio.shield(_compiling[window])
    if not handle.running.peeks_during_copy:
        await handle.settled()
    with blaming_request():
        return handle.peek(source, record)


async def repair(runtime: Runtime, source: str) -> dict[str, Any]:
    """Repair an accumulator in every reactor that reads it, and give each one's outcome."""
    with blaming_request():
        return {handle.name: await handle.repair(source) for handle in readers(runtime, source)}
