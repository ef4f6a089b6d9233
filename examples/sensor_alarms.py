"""Alarms for live sensors: a spike, a long overheat, and silence, even when every sensor dies.

The feed replays the last two hours, a little out of order, and then hangs.
"""

import asyncio
import contextlib
import random
from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta
from typing import Any

import tflo

SENSORS = ("boiler", "pump", "fan")
START = datetime.now(UTC) - timedelta(hours=2)


def build(t: tflo.Builder) -> dict[str, tflo.Expr]:
    t.timestamp("ts")
    temp = t.prop("temp")
    return {
        "spike": temp.zscore("30m", closed="left", warmup="10m").hysteresis(on=6, off=1),
        "overheated": (temp > 80).held("5m"),
        "silent": temp.silence("10m"),
    }


async def feed() -> AsyncIterator[dict[str, Any]]:
    chance = random.Random(0)
    for second in range(0, 90 * 60, 10):
        for sensor in SENSORS:
            elapsed = timedelta(seconds=second + chance.uniform(0, 15))
            minute = elapsed // timedelta(minutes=1)
            if sensor == "fan" and minute >= 40:
                continue
            temp = 60 + chance.uniform(-1, 1)
            if sensor == "pump" and minute == 25:
                temp += 15
            if sensor == "boiler" and 60 <= minute < 70:
                temp += 30
            yield {"sensor": sensor, "ts": START + elapsed, "temp": temp}
    await asyncio.Event().wait()


async def main() -> None:
    # Without the heartbeat the clock would stop with the last record, and no timer would fire.
    records = tflo.heartbeat(feed(), every="200ms", lag="1m")
    rows = tflo.stream(records).tflo_keyed("sensor", tflo.OutOfOrderPolicy.Buffer("30s"), build)
    alive = set(SENSORS)
    async with contextlib.aclosing(rows):
        async for sensor, ts, events in rows:
            for name, event in events.items():
                if event:
                    what = f"{name} {event.name}" if isinstance(event, tflo.Cross) else name
                    print(f"minute {(ts - START) / timedelta(minutes=1):5.1f}  {sensor:7} {what}")
            if events["silent"]:
                alive.discard(sensor)
            if not alive:
                break


if __name__ == "__main__":
    asyncio.run(main())
