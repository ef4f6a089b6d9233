"""Writes a topology out as one Python function.

The text holds only numbers. Names, tags and functions reach it as globals, so nothing that a user
wrote is ever parsed. For node 3, `f3` is its function, `n3` its name and `v3` its value; `g3` says
whether it ran, and `r3` is the route that it took, or -1.
"""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from tflo.reactor.dag.node_functions import NodeFunction, choose, failure, settle
from tflo.reactor.dag.topology import Topology, Vertex


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return ("    " + line for line in lines)


class FunctionWriter:
    """Generates and compiles the Python function that runs one computation graph."""

    def __init__(self, topology: Topology, nodes: Mapping[str, NodeFunction]) -> None:
        self._topology, self._vertices = topology, topology.vertices
        self._number = {name: index for index, name in enumerate(self._vertices)}
        read = dict.fromkeys(s for vertex in self._vertices.values() for s in vertex.inputs)
        self._sources = {source: index for index, source in enumerate(read)}
        self._awaited = {name for name, node in nodes.items() if node.waits}
        self.is_async = bool(self._awaited)
        self._always_run: set[str] = set()
        self._globals: dict[str, Any] = {
            "__name__": __name__,
            "Cancelled": asyncio.CancelledError,
            "start": asyncio.create_task,
            "choose": choose,
            "failure": failure,
            "settle": settle,
        }
        self._globals |= {f"s{index}": source for source, index in self._sources.items()}
        for index, (name, vertex) in enumerate(self._vertices.items()):
            self._globals[f"f{index}"], self._globals[f"n{index}"] = nodes[name].runner, name
            self._globals[f"routes{index}"] = {tag: k for k, tag in enumerate(vertex.routes)}
            if not vertex.upstream or any(not self._sent(up, name) for up in vertex.upstream):
                self._always_run.add(name)

    def function(self, *, bare: bool = False) -> Callable[[Mapping[str, Any]], Any]:
        """A function from inputs to the terminals' values by name.

        With `bare`, for a graph whose every run ends at one terminal, it gives just that value.
        """
        body = [f"i{index} = inputs.get(s{index})" for index in self._sources.values()]
        if self._topology.can_run_concurrently(self._awaited):
            body += self._as_tasks()
        else:
            body += [line for vertex in self._vertices.values() for line in self._step(vertex)]
        body += self._outputs(bare)
        header = f"{'async ' * self.is_async}def call(inputs):"
        namespace = dict(self._globals)
        text = "\n".join([header, *_indented(body)])
        exec(compile(text, "<computation graph>", "exec"), namespace)
        return namespace["call"]  # type: ignore[no-any-return]

    def _sent(self, sender: str, receiver: str) -> str:
        """Code that tests whether one node has sent to another. It is empty if it always has."""
        index, routes = self._number[sender], self._vertices[sender].routes
        taken = [k for k, targets in enumerate(routes.values()) if receiver in targets]
        if len(taken) == len(routes):
            return "" if sender in self._always_run else f"g{index}"
        return f"r{index} == {taken[0]}" if len(taken) == 1 else f"r{index} in {set(taken)}"

    def _step(self, vertex: Vertex) -> Iterator[str]:
        if vertex.name in self._always_run:
            yield from self._call(vertex)
            return
        index = self._number[vertex.name]
        yield f"g{index} = " + " or ".join(self._sent(up, vertex.name) for up in vertex.upstream)
        yield f"if g{index}:"
        yield from _indented(self._call(vertex))
        if vertex.routes:
            yield f"else: r{index} = -1"

    def _call(self, vertex: Vertex) -> Iterator[str]:
        index, waits = self._number[vertex.name], vertex.name in self._awaited
        arguments = [f"i{self._sources[source]}" for source in vertex.inputs]
        for sender in vertex.upstream:
            sent = len(vertex.upstream) > 1 and self._sent(sender, vertex.name)
            arguments.append(f"v{self._number[sender]}" + (f" if {sent} else None" if sent else ""))
        yield f"try: v{index} = {'await ' * waits}f{index}({', '.join(arguments)})"
        yield f"except {'(Exception, Cancelled)' if waits else 'Exception'} as error:"
        yield f"    raise failure(n{index}, error) from error"
        if vertex.routes:
            general = f"r{index}, v{index} = choose(n{index}, routes{index}, v{index})"
            yield f"if type(v{index}) is tuple:"
            yield f"    try: tag, payload = v{index}; r{index} = routes{index}[tag]"
            yield f"    except (ValueError, KeyError, TypeError): {general}"
            yield f"    else: v{index} = payload"
            yield f"else: {general}"

    def _as_tasks(self) -> Iterator[str]:
        """Code that runs each node as a task, which starts as soon as its upstream nodes end.

        A failure stops only the nodes below it, so what runs does not depend on timing.
        """
        for index, vertex in enumerate(self._vertices.values()):
            yield f"v{index} = g{index} = r{index} = None"
            yield f"async def step{index}():"
            yield f"    nonlocal v{index}, g{index}, r{index}"
            yield from (f"    await t{self._number[sender]}" for sender in vertex.upstream)
            yield from _indented(self._step(vertex))
            yield f"t{index} = start(step{index}())"
        yield f"await settle({', '.join(f't{index}' for index in self._number.values())})"

    def _outputs(self, bare: bool) -> Iterator[str]:
        if not bare:
            yield "outputs = {}"
        for name in self._topology.terminals:
            index = self._number[name]
            condition = "" if name in self._always_run else f"if g{index}: "
            yield condition + (f"return v{index}" if bare else f"outputs[n{index}] = v{index}")
        if not bare:
            yield "return outputs"
