"""Reads and checks the wiring of a computation graph, and finds which nodes can run together."""

import heapq
import itertools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from tflo.reactor.api.specs import ReactorSpec, name_of
from tflo.service.errors import TopologyError

_FIELDS = ("inputs", "next", "routes")


@dataclass
class Vertex:
    """A node's place in the graph. `upstream` is in the order in which the graph lists them."""

    name: str
    inputs: tuple[str, ...] = ()
    next: tuple[str, ...] = ()
    routes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    upstream: list[str] = field(default_factory=list)

    @property
    def targets(self) -> list[str]:
        """Every node that this node may send to."""
        return list(dict.fromkeys(itertools.chain(self.next, *self.routes.values())))


class Topology:
    """A checked graph. `vertices` is in running order: each node comes after those it reads."""

    def __init__(self, graph: object, spec: ReactorSpec) -> None:
        if not isinstance(graph, Mapping):
            raise TopologyError(f"graph must be a dict of nodes by name, but is {graph!r}.")
        listed = {name: _vertex(name, entry, spec) for name, entry in graph.items()}
        for vertex in list(listed.values()):
            for target in vertex.targets:
                listed.setdefault(target, Vertex(target)).upstream.append(vertex.name)
        self._listed = listed
        self.vertices = {name: listed[name] for name in _running_order(listed)}
        self.terminals = [name for name, vertex in listed.items() if not vertex.targets]

    def as_dict(self) -> dict[str, Any]:
        """The graph as a builder takes it, which can be written as JSON."""
        graph: dict[str, Any] = {}
        for name, vertex in self._listed.items():
            routes = {tag: list(targets) for tag, targets in vertex.routes.items()}
            parts = (list(vertex.inputs), list(vertex.next), routes)
            graph[name] = {key: part for key, part in zip(_FIELDS, parts, strict=True) if part}
        return graph

    def can_run_concurrently(self, names: Collection[str]) -> bool:
        """Whether one run can reach two of these nodes, of which neither is below the other.

        Two walkers leave a fork and may never meet. The one that is earlier in running order
        always moves, so they cannot both pass a routing node and choose different tags.
        """
        if len(names) < 2:
            return False
        place = {name: index for index, name in enumerate(self.vertices)}
        wanted = set(names)
        below: dict[str, set[str]] = {}
        for name, vertex in reversed(self.vertices.items()):
            below[name] = (wanted & {name}).union(*(below[target] for target in vertex.targets))
        seen = set()
        for start in self._forks():
            pairs = [start]
            while pairs:
                first, second = sorted(pairs.pop(), key=place.__getitem__)
                if first == second or (first, second) in seen:
                    continue
                seen.add((first, second))
                if first in wanted and below[second] - below[first]:
                    return True
                pairs += [(target, second) for target in self.vertices[first].targets]
        return False

    def _forks(self) -> Iterator[tuple[str, str]]:
        entries = [name for name, vertex in self.vertices.items() if not vertex.upstream]
        yield from itertools.combinations(entries, 2)
        for vertex in self.vertices.values():
            for targets in (vertex.next, *vertex.routes.values()):
                yield from itertools.combinations(targets, 2)


def _vertex(name: object, entry: object, spec: ReactorSpec) -> Vertex:
    if not isinstance(name, str) or not name:
        raise TopologyError(f"A node's name must be some text, but one is {name!r}.")
    if not isinstance(entry, Mapping):
        raise TopologyError(f"The node {name!r} must be a dict ({{}} if it ends), not {entry!r}.")
    if unknown := [key for key in entry if key not in _FIELDS]:
        raise TopologyError(f"The node {name!r} has unknown fields {unknown}. Use {list(_FIELDS)}.")
    inputs = _names(entry.get("inputs"), f"The inputs of {name!r}")
    if lacking := [source for source in inputs if source not in spec.accumulators]:
        raise TopologyError(
            f"The node {name!r} reads {lacking[0]!r}, which the reactor {spec.name!r} lacks. "
            f"Its accumulators are {list(spec.accumulators)}."
        )
    following = _names(entry.get("next"), f"The next nodes of {name!r}")
    if entry.get("routes") is None:
        return Vertex(name, inputs, following)
    if following:
        raise TopologyError(f"The node {name!r} has both 'next' and 'routes'. Keep one.")
    return Vertex(name, inputs, routes=_routes(name, entry["routes"]))


def _routes(name: str, given: object) -> dict[str, tuple[str, ...]]:
    if not isinstance(given, Mapping) or not given:
        raise TopologyError(
            f"The routes of {name!r} must be a dict with at least one variant, as in "
            f"{{'Tag': 'node'}}, but are {given!r}."
        )
    routes = {}
    for key, targets in given.items():
        tag = key.__name__ if isinstance(key, type) else key
        if not isinstance(tag, str):
            raise TopologyError(f"A tag is text or a class, but {name!r} has {key!r}.")
        if tag in routes:
            raise TopologyError(f"The node {name!r} has a duplicate route {tag!r}.")
        routes[tag] = _names(targets, f"The targets of the route {tag!r} of {name!r}")
        if not routes[tag]:
            raise TopologyError(f"The route {tag!r} of {name!r} leads to no node.")
    return routes


def _names(given: object, what: str) -> tuple[str, ...]:
    if given is None:
        return ()
    try:
        names = tuple(map(name_of, given if isinstance(given, list | tuple) else [given]))
    except TopologyError:
        raise TopologyError(f"{what} must be a name or a list of names, not {given!r}.") from None
    if len(set(names)) < len(names):
        raise TopologyError(f"{what} hold a duplicate: {list(names)}.")
    return names


def _running_order(vertices: Mapping[str, Vertex]) -> list[str]:
    """A topological order. Of the nodes that are ready, the first that is listed comes next."""
    names = list(vertices)
    place = {name: index for index, name in enumerate(names)}
    awaited = {name: len(vertex.upstream) for name, vertex in vertices.items()}
    ready = [place[name] for name in names if not awaited[name]]
    order = []
    while ready:
        order.append(names[heapq.heappop(ready)])
        for target in vertices[order[-1]].targets:
            awaited[target] -= 1
            if not awaited[target]:
                heapq.heappush(ready, place[target])
    problems = [] if order else ["It has no entry nodes: one must have nothing upstream."]
    if stuck := [name for name in names if awaited[name]]:
        problems.append(f"It has a cycle: {' -> '.join(_cycle(vertices, stuck))}.")
    if problems:
        raise TopologyError(" ".join(problems))
    return order


def _cycle(vertices: Mapping[str, Vertex], stuck: list[str]) -> list[str]:
    """A cycle among the stuck nodes. Each has a stuck upstream, so walking up must find one."""
    path, name = [], stuck[0]
    while name not in path:
        path.append(name)
        name = next(above for above in vertices[name].upstream if above in stuck)
    return [name, *reversed(path[path.index(name) :])]
