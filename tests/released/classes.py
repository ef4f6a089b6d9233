"""A reactor whose store holds tflo's own classes, and the run that wrote it. Neither may change.

Importing this module loads none of the operators, so that a test can open the store without them.
"""

import tflo
from tflo.reactor import ComputationGraphBuilder, Runtime, node, reactor


def declare():
    @reactor(name="keeper", accumulators=["values"])
    class Keeper: ...

    graph = {"echo": {"inputs": ["values"]}}
    with ComputationGraphBuilder("echoes", reactor=Keeper, graph=graph) as builder:

        @node
        def echo(values):
            return values

    return builder


def _filled(kind):
    return kind(*range(len(kind._fields)))


def _match():
    from tflo_cep import Pattern

    def build(t):
        t.timestamp("ts", unit="s")
        return Pattern("p").when(t.prop("x") > 0, name="a").then(t.prop("x") < 0, name="b")

    graph = tflo.compile(build)
    graph.push({"ts": 1, "x": 1.0})
    return graph.push({"ts": 2, "x": -1.0})[0].value


def instances():
    """One of each class that tflo hands to users, and that a store can hold."""
    from tflo.connect import amqp, kafka
    from tflo.reactor import DeadLetter, GraphResult, Health, Message
    from tflo_cep.funnels import FunnelStep
    from tflo_ops import finance

    tuples = [tflo.Row, tflo.Window, tflo.Pulse, tflo.Bands, FunnelStep, Message]
    tuples += [finance.Macd, finance.Bands, finance.Stoch, finance.StochRsi]
    enums = [
        tflo.Absent,
        tflo.Closed,
        tflo.Cross,
        tflo.Band,
        tflo.PulseKind,
        finance.MAType,
        Health,
    ]
    return [
        *map(_filled, tuples),
        *(member for kind in enums for member in kind),
        tflo.Tick(5),
        tflo.Record({"x": 1}),
        _match(),
        GraphResult({"echo": 1}),
        DeadLetter(1, "event", "values", b"{", "It is cut short."),
        kafka.DeadLetter("readings:0:1", b"a", b"{", "It is cut short."),
        amqp.Failure("price", "run", "id", None, b"{", None, 1),
    ]


async def write(path):
    async with Runtime(declare(), store=path) as runtime:
        await runtime.send("values", instances())
