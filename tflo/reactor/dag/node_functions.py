"""A node's function, and what compiled graphs call to run it, route it and report its failure."""

import asyncio
import enum
import inspect
import reprlib
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from typing import Any

from tflo.reactor.dag.topology import Vertex
from tflo.reactor.errors import ExecutionError, NodeExecutionError
from tflo.service.errors import TopologyError
from tflo.service.signals import pass_on_cancellation


@dataclass(frozen=True)
class NodeFunction:
    """A function that `@node` has marked."""

    function: Callable[..., Any]
    blocking: bool

    @property
    def waits(self) -> bool:
        """Whether what `runner` returns must be awaited."""
        return self.blocking or _is_async(self.function) or _is_async(inspect.unwrap(self.function))

    @property
    def runner(self) -> Callable[..., Any]:
        """The callable that a compiled graph uses for this node."""
        if self.blocking:
            return self._in_thread
        return self._wrapped if self.waits and not _is_async(self.function) else self.function

    async def _in_thread(self, *arguments: Any) -> Any:
        return await asyncio.to_thread(self._to_the_end, *arguments)

    def _to_the_end(self, *arguments: Any) -> Any:
        try:
            value = self.function(*arguments)
        except StopIteration as error:  # A future cannot hold one, and would never finish.
            raise RuntimeError("The function raised StopIteration.") from error
        return run_in_new_loop(value) if inspect.iscoroutine(value) else value

    async def _wrapped(self, *arguments: Any) -> Any:
        """Call a decorated async function. The decorator may or may not return a coroutine."""
        value = self.function(*arguments)
        return await value if inspect.isawaitable(value) else value

    def check(self, vertex: Vertex) -> None:
        """Raise `TopologyError` unless the function takes what the graph will give it."""
        try:
            signature = inspect.signature(self.function, follow_wrapped=False)
            if all(
                p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in signature.parameters.values()
            ):
                signature = inspect.signature(self.function)
        except ValueError:  # Some built-in functions have none.
            return
        arguments = [*vertex.inputs, *vertex.upstream]
        try:
            signature.bind(*arguments)
        except TypeError as error:
            raise TopologyError(
                f"The arguments of {vertex.name}{signature} do not fit: {error}. It is given "
                f"{arguments}: its inputs, and then its upstream nodes."
            ) from None


def _is_async(function: object) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


def run_in_new_loop(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Like `asyncio.run`, but it leaves the thread's own event loop set."""
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(coroutine)


def failure(name: str, error: BaseException) -> NodeExecutionError:
    """The error for a node that raised. The running task's own cancellation is passed on."""
    pass_on_cancellation(error)
    try:
        detail = f": {error}".removesuffix(": ")
    except Exception:
        detail = ""
    return NodeExecutionError(f"The node {name!r} raised {type(error).__name__}{detail}", name)


def choose(name: str, routes: Mapping[str, int], value: Any) -> tuple[int, Any]:
    """The number of the route that a routing node's result takes, and the payload."""
    kind = type(value).__name__
    if kind in routes:
        return routes[kind], value
    if isinstance(value, tuple) and len(value) == 2:
        tag, payload = value
    elif isinstance(value, enum.Enum):
        tag = payload = value
    else:
        raise ExecutionError(
            f"The node {name!r} routes, so it must return (tag, payload) or an instance of a class "
            f"named as a tag, but it returned {reprlib.repr(value)} ({kind}). "
            f"Its tags are {list(routes)}.",
            name,
        ) from None
    for text in (tag.name, tag.value) if isinstance(tag, enum.Enum) else (tag,):
        if isinstance(text, str) and text in routes:
            return routes[text], payload
    raise ExecutionError(
        f"The node {name!r} returned the unknown tag {reprlib.repr(tag)}. "
        f"Its tags are {list(routes)}.",
        name,
    ) from None


async def settle(*tasks: asyncio.Task[Any]) -> None:
    """Wait for every task, and raise the error of the first in the list that failed."""
    for outcome in await asyncio.gather(*tasks, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
