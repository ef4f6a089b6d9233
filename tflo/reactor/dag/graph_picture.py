"""Draws a computation graph as SVG."""

from collections.abc import Mapping

from tflo.reactor.api.specs import ReactorSpec
from tflo.reactor.dag.node_functions import NodeFunction
from tflo.reactor.dag.topology import Topology
from tflo.viz.diagrams import Box, diagram
from tflo.viz.svg import BLUE, GREEN, GREY, printable


def svg(name: str, topology: Topology, nodes: Mapping[str, NodeFunction], spec: ReactorSpec) -> str:
    """The picture. Accumulators are white, terminals are green, and arrows show their tags."""
    # A node may have an accumulator's name.
    boxes: dict[object, Box] = {
        (source,): Box(source, "accumulator", colours=GREY) for source in spec.accumulators
    }
    for vertex in topology.vertices.values():
        inputs: dict[object, str] = {(source,): "" for source in vertex.inputs}
        for above in vertex.upstream:
            routes = topology.vertices[above].routes
            inputs[above] = ", ".join(
                printable(tag) for tag in routes if vertex.name in routes[tag]
            )
        node = nodes[vertex.name]
        kind = "blocking" if node.blocking else "async" if node.waits else ""
        boxes[vertex.name] = Box(vertex.name, kind, inputs, BLUE if vertex.targets else GREEN)
    return diagram(f"{name}, on the reactor {spec.name} ({spec.mode}, {spec.strategy})", boxes)
