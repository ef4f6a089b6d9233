"""A service that pages when a sensor runs hot or falls silent.

Run it as it is for a short demonstration with a restart, or serve it with
`tflo serve examples/alarm_service.py` and post readings to the accumulator `alarms`.
"""

import asyncio
import tempfile
from pathlib import Path
from typing import Any

import tflo
from tflo.reactor import ComputationGraphBuilder, Runtime, node, reactor, window_accumulator


def build(t: tflo.Builder) -> dict[str, tflo.Expr]:
    t.timestamp("ts", unit="s")
    celsius = t.prop("celsius")
    return {"heat": celsius.mean("30s").hysteresis(on=80, off=70), "silent": celsius.silence("2m")}


window_accumulator("alarms", build, key="sensor")


@reactor(name="on_call", accumulators=["alarms"], strategy="sequential", retries=3)
class OnCall: ...


with ComputationGraphBuilder(
    "paging",
    reactor=OnCall,
    graph={"triage": {"inputs": ["alarms"], "routes": {"Page": "page", "Clear": "clear"}}}
    | {"page": {}, "clear": {}},
) as paging:

    @node
    def triage(alarms: tflo.Row) -> tuple[str, str]:
        who = f"{alarms.key} at {alarms.ts} s"
        if alarms.value["silent"]:
            return "Page", f"{who} has fallen silent"
        if alarms.value["heat"] is tflo.Cross.Rising:
            return "Page", f"{who} runs hot"
        return "Clear", f"{who} has cooled"

    @node(blocking=True)
    def page(message: str) -> None:
        print("PAGE ", message)

    @node
    def clear(message: str) -> None:
        print("clear", message)


def readings(start: int, stop: int) -> list[dict[str, Any]]:
    """A pump that overheats for a minute, and a fan that stops reporting."""
    times = range(start, stop, 10)
    pump = [{"sensor": "pump", "ts": t, "celsius": 95 if 60 <= t < 120 else 60} for t in times]
    fan = [{"sensor": "fan", "ts": t, "celsius": 40} for t in times if t < 50]
    return sorted(pump + fan, key=lambda reading: reading["ts"])


async def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        store = f"sqlite:///{Path(folder, 'alarms.db')}"
        for start, stop in [(0, 100), (100, 240)]:
            print("starting")
            async with Runtime(paging, store=store) as runtime:
                for reading in readings(start, stop):
                    await runtime.send("alarms", reading)


if __name__ == "__main__":
    asyncio.run(main())
