"""What the tests of a running reactor share."""

import asyncio
import contextlib
import functools

from tflo.reactor import ComputationGraphBuilder, Runtime, node, reactor, registry


def live(test):
    """Runs an async test on a loop and a registry of its own."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        with registry.isolated():
            asyncio.run(asyncio.wait_for(test(*args, **kwargs), 300))

    return run


def recorder(*sources, name="r", act=None, **options):
    """A graph on a new reactor, and the list of each fire's input, or inputs if it has several."""
    seen = []
    declared = reactor(name=name, accumulators=list(sources), **options)(type("Reactor", (), {}))
    topology = {"record": {"inputs": list(sources)}}
    with ComputationGraphBuilder(f"{name}_graph", reactor=declared, graph=topology) as builder:

        @node
        def record(*inputs):
            value = inputs if len(sources) > 1 else inputs[0]
            if act:
                act(value)
            seen.append(value)
            return value

    return builder, seen


async def send(runtime, source, *events):
    """Sends events, and waits until they have been acted on."""
    for event in events:
        await runtime.send(source, event)
    await runtime.idle()


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


class _Crash(BaseException):
    pass


@contextlib.asynccontextmanager
async def crashing(*graphs, **options):
    """A runtime that stops with no drain and no last checkpoint."""
    with contextlib.suppress(_Crash):
        async with Runtime(*graphs, **options) as runtime:
            yield runtime
            raise _Crash


def sums(t):
    t.timestamp("ts", unit="s")
    return t.prop("x").sum("100s")


def reading(ts, x=1.0, key="a"):
    return {"key": key, "ts": ts, "x": x}
