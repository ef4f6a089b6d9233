"""The reactor whose store is kept here, and the run that wrote it. Neither may change."""

import asyncio
import contextlib
import dataclasses
from datetime import UTC, datetime

from tflo.reactor import ComputationGraphBuilder, Runtime, node, reactor, window_accumulator

OPENED = datetime(2024, 5, 1, tzinfo=UTC)


@dataclasses.dataclass
class Limit:
    bounds: tuple
    since: datetime


def sums(t):
    t.timestamp("ts", unit="s")
    return t.prop("x").sum("100s")


def declare():
    window_accumulator("readings", sums, key="key")

    @reactor(name="alarms", accumulators=["readings", "limit"], criteria=["readings"])
    class Alarms: ...

    graph = {"check": {"inputs": ["readings", "limit"]}}
    with ComputationGraphBuilder("checks", reactor=Alarms, graph=graph) as builder:

        @node
        def check(row, limit):
            if row.value == 3:
                raise ValueError("three")
            return row.value

    return builder


async def read(runtime, ts):
    await runtime.send("readings", {"key": "a", "ts": ts, "x": 1.0}, id=ts)
    await runtime.idle()


async def write(path):
    """Leaves a checkpoint, and a journal after it with a fire that is still due."""
    async with Runtime(declare(), store=path) as runtime:
        runtime.reactor("alarms").subscribe("mail", lambda fire: None)
        await runtime.send("limit", Limit((0, 10), OPENED))
        await read(runtime, 1)
        await read(runtime, 2)
        await runtime.reject("readings", b"{", "It is cut short.")
    with contextlib.suppress(asyncio.CancelledError):
        async with Runtime(declare(), store=path) as runtime:
            await read(runtime, 3)
            runtime.reactor("alarms").pause()
            await read(runtime, 4)
            raise asyncio.CancelledError
