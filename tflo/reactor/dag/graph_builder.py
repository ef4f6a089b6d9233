"""`ComputationGraphBuilder` and `@node`: declare a graph of functions that a reactor fires."""

import asyncio
import contextvars
import functools
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn, Self, TypeVar, overload

from tflo.reactor import registry
from tflo.reactor.api.specs import ReactorSpec
from tflo.reactor.dag import graph_picture
from tflo.reactor.dag.function_writer import FunctionWriter
from tflo.reactor.dag.graph_results import GraphResult
from tflo.reactor.dag.node_functions import NodeFunction, run_in_new_loop
from tflo.reactor.dag.topology import Topology
from tflo.reactor.errors import GraphError
from tflo.service.errors import TopologyError

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Call = Callable[[Mapping[str, Any]], Any]

_declared = contextvars.ContextVar[dict[str, NodeFunction] | None]("nodes", default=None)
"""The nodes of the innermost `with` block that is open."""


class ComputationGraphBuilder:
    """A graph of functions. Leaving its `with` block checks, compiles and registers it.

    >>> from tflo.reactor import reactor
    >>> with registry.isolated():
    ...     @reactor(name="prices", accumulators=["price"])
    ...     class Prices: ...
    ...     graph = {"double": {"inputs": ["price"]}}
    ...     with ComputationGraphBuilder("doubler", reactor=Prices, graph=graph) as builder:
    ...         @node
    ...         def double(price):
    ...             return 2 * price
    >>> builder.execute({"price": 21})
    42

    Args:
        name: The name to register it under. It replaces an earlier graph of that name.
        reactor: The class that `@reactor` marked, its spec or its name.
        graph: For each node, the sources that it reads (`inputs`), and either the nodes that
            follow it (`next`) or those that follow each tag (`routes`).
    """

    spec: ReactorSpec
    """The reactor that fires it."""

    def __init__(self, name: str, *, reactor: Any, graph: Mapping[str, Mapping[str, Any]]) -> None:
        if not isinstance(name, str) or not name:
            raise TopologyError(f"A graph's name must be some text, but is {name!r}.")
        self.name, self._reactor, self._graph = name, reactor, graph
        self.spec = _spec_of(reactor)
        self.topology: dict[str, Any] = {}
        """The graph as it was checked, which can be written as JSON."""
        self.is_async = False
        """Whether a node is async or blocking, so that `call` is a coroutine function."""
        self.call: _Call = self._unbuilt
        """The compiled function, from inputs to the terminals' values by name."""
        self._execute: _Call = self._unbuilt
        self._nodes: dict[str, NodeFunction] = {}

    def __repr__(self) -> str:
        return f"<ComputationGraphBuilder {self.name!r} on the reactor {self.spec.name!r}>"

    def _repr_svg_(self) -> str | None:
        if not self.topology:
            return None
        return graph_picture.svg(
            self.name, Topology(self.topology, self.spec), self._nodes, self.spec
        )

    def __enter__(self) -> Self:
        self._nodes = {}
        self._token = _declared.set(self._nodes)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        _declared.reset(self._token)
        if kind is not None:
            return
        spec = _spec_of(self._reactor)
        try:
            topology = Topology(self._graph, spec)
            self._check_functions(topology)
        except TopologyError as error:
            raise TopologyError(f"The graph {self.name!r} is not valid. {error}") from None
        writer = FunctionWriter(topology, self._nodes)
        self.call = writer.function()
        several = topology.can_run_concurrently(topology.terminals)
        execute = self.call if several else writer.function(bare=True)
        self._execute = functools.partial(_wait_for, execute) if writer.is_async else execute
        self.spec, self.topology, self.is_async = spec, topology.as_dict(), writer.is_async
        graphs = registry.current().graphs
        graphs.pop(self.name, None)  # The newest is last, so its reactor's spec is the one in use.
        graphs[self.name] = self

    def _check_functions(self, topology: Topology) -> None:
        for name in topology.vertices:
            if name not in self._nodes:
                raise TopologyError(
                    f"The node {name!r} is in its topology, but no function has that name. "
                    "Define one with @node in the `with` block."
                )
        for name, declared in self._nodes.items():
            if name not in topology.vertices:
                raise TopologyError(
                    f"The function {name!r} is a @node, but is not referenced in its topology."
                )
            declared.check(topology.vertices[name])

    def _unbuilt(self, _: object) -> NoReturn:
        raise TopologyError(
            f"The graph {self.name!r} is not built. That happens when its `with` block ends well."
        )

    def execute(self, inputs: Mapping[str, Any]) -> Any:
        """Run the graph once on a boundary for each source, and give the terminal's value.

        If one run can reach several terminals, the result is always a dict by node name. A failure
        raises `GraphError`. Where an event loop is running, async nodes get another in a thread.
        """
        execute = self._execute
        return execute(inputs)

    async def run(self, cache: Mapping[str, Any]) -> GraphResult:
        """Run the graph once on this event loop. A failure is in the result, and is not raised."""
        try:
            return GraphResult(await self.call(cache) if self.is_async else self.call(cache))
        except GraphError as error:
            return GraphResult.failed(error)


def _spec_of(reactor: object) -> ReactorSpec:
    if isinstance(reactor, str):
        known = registry.current().reactors
        if reactor not in known:
            raise TopologyError(f"There is no reactor {reactor!r}. There are {list(known)}.")
        reactor = known[reactor]
    spec = getattr(reactor, "spec", reactor)
    if not isinstance(spec, ReactorSpec):
        raise TopologyError(
            f"reactor must be a class marked with @reactor, or its name, but is {reactor!r}."
        )
    return spec


def _wait_for(call: _Call, inputs: Mapping[str, Any]) -> Any:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            context = contextvars.copy_context()
            return thread.submit(lambda: context.run(run_in_new_loop, call(inputs))).result()
    return run_in_new_loop(call(inputs))


@overload
def node(function: _Function, /, *, blocking: bool = ..., name: str | None = ...) -> _Function: ...
@overload
def node(*, blocking: bool = ..., name: str | None = ...) -> Callable[[_Function], _Function]: ...
def node(
    function: Callable[..., Any] | None = None,
    /,
    *,
    blocking: bool = False,
    name: str | None = None,
) -> Any:
    """Make a function a node of the graph whose `with` block is open, and return it unchanged.

    Args:
        blocking: Whether it runs in a thread, so that it does not hold up the event loop.
        name: Its name in the topology, if that is not the function's own.
    """
    if function is None:
        return functools.partial(node, blocking=blocking, name=name)
    label = name or getattr(function, "__name__", None)
    if not callable(function) or label is None:
        raise TopologyError(f"@node takes a function with a name, or name=, but got {function!r}.")
    nodes = _declared.get()
    if nodes is None:
        raise TopologyError(
            f"The node {label!r} belongs to no graph. "
            "Define it inside `with ComputationGraphBuilder(...)`."
        )
    if label in nodes:
        raise TopologyError(f"The node {label!r} is a duplicate: this graph has one of that name.")
    nodes[label] = NodeFunction(function, blocking)
    return function
