"""Decorators that register a function as an accumulator, under the function's name."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, overload

from tflo.durations import Duration
from tflo.reactor.api.accumulators import (
    Accumulator,
    BatchAccumulator,
    PollingAccumulator,
    StateAccumulator,
)
from tflo.reactor.api.backends import StreamAccumulator
from tflo.service.errors import check_count
from tflo.service.signals import seconds

F = TypeVar("F", bound=Callable[..., Any])


def _declaring(
    base: type[Accumulator], name: str | None, members: Callable[[Any], dict[str, Any]]
) -> Callable[[F], F]:
    """A decorator that registers a subclass of `base`, with the attributes `members(function)`."""

    def declare(function: F) -> F:
        type(function.__name__, (base,), {"name": name or function.__name__, **members(function)})
        return function

    return declare


def _checked_sync(function: Callable[..., Any]) -> Callable[..., Any]:
    if inspect.iscoroutinefunction(function):
        raise TypeError(
            f"{function.__name__} processes events, so it cannot be async. Wait for things in a "
            "graph's node, or in an event source."
        )
    return function


@overload
def passthrough_accumulator(function: F, /) -> F: ...
@overload
def passthrough_accumulator(*, name: str | None = None) -> Callable[[F], F]: ...
def passthrough_accumulator(function: Any = None, /, *, name: str | None = None) -> Any:
    """The function maps an event to a boundary, or to None for none."""
    declare = _declaring(
        Accumulator,
        name,
        lambda f: {"kind": "passthrough", "process": staticmethod(_checked_sync(f))},
    )
    return declare if function is None else declare(function)


def polling_accumulator(interval: Duration, *, name: str | None = None) -> Callable[[F], F]:
    """The function, sync or async, is called every `interval` for a boundary, or None."""
    seconds(interval, "interval")
    return _declaring(
        PollingAccumulator, name, lambda f: {"interval": interval, "poll": staticmethod(f)}
    )


def batch_accumulator(
    flush_interval: Duration | None = None,
    max_buffer_size: int | None = None,
    *,
    name: str | None = None,
) -> Callable[[F], F]:
    """The function maps a list of events to a boundary, or to None.

    A batch ends at the interval, at the size, after each fire, and at a shutdown.
    """
    if flush_interval is not None:
        seconds(flush_interval, "flush_interval")
    if max_buffer_size is not None:
        check_count(max_buffer_size, "max_buffer_size")
    limits = {"flush_interval": flush_interval, "max_buffer_size": max_buffer_size}
    return _declaring(
        BatchAccumulator,
        name,
        lambda f: {**limits, "process_batch": staticmethod(_checked_sync(f))},
    )


def state_accumulator(capacity: int | None = -1, *, name: str | None = None) -> Callable[[F], F]:
    """Keeps the last `capacity` events, or all for -1. The function only gives the name."""
    if capacity is not None and (type(capacity) is not int or capacity == 0 or capacity < -1):
        raise ValueError(f"capacity must be at least 1, or -1 for no bound, but is {capacity!r}.")
    return _declaring(
        StateAccumulator, name, lambda f: {"capacity": None if capacity == -1 else capacity}
    )


def stream_accumulator(
    type: str,  # noqa: A002
    topic: Any,
    group: str | None = None,
    *,
    state: Callable[[], Any] | None = None,
    decoder: Callable[[Any], Any] | None = None,
    name: str | None = None,
    **options: Any,
) -> Callable[[F], F]:
    """The function maps each message of a stream to a boundary, or to None.

    With the type "jsonl" the topic is a file. The type "kafka" also takes `servers`, `config` and
    `skip_removed`. Messages are JSON unless there is a `decoder`. If `state` is given, it makes the
    function's second argument, which is saved.
    """

    def members(function: Callable[..., Any]) -> dict[str, Any]:
        settings = {
            "topic": topic,
            "group": group or f"{name or function.__name__}_group",
            **options,
        }
        own: dict[str, Any] = {
            "type": type,
            "options": settings,
            "process": staticmethod(_checked_sync(function)),
        }
        if state:
            own["new_state"] = staticmethod(state)
            own["process"] = lambda self, event: function(event, self.state)
        return own | ({"decode": staticmethod(decoder)} if decoder else {})

    return _declaring(StreamAccumulator, name, members)
