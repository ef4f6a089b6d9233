"""A reactor with gigabytes of state. It takes minutes, so it is run by hand, on an empty store.

    python -m benchmarks.large_state kills STORE    2 GB of state, killed three times
    python -m benchmarks.large_state pause STORE    10 million keys, of which 10,000 change

Every sample is 1, so each fire's sum is known. Each life is a process, which prints its figures.
"""

import asyncio
import itertools
import json
import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import tflo
from tflo.reactor import ComputationGraphBuilder, Runtime, node, reactor, window_accumulator
from tflo.reactor.runtime import checkpointer
from tflo.reactor.runtime.checkpointer import Checkpointer
from tflo.store.blobs import Blobs

SIZES = {"kills": (125_000, 1_000), "pause": (10_000_000, 1)}
"""The keys, and the samples of 16 bytes in each key's window."""
LIVES = {
    "kills": ["seed", "killed_migrating", "killed_compacting", "killed_deleting", "check"],
    "pause": ["seed", "steady"],
}
CHANGED_KEYS, IN_FLIGHT, FRAME_ROWS = 10_000, 250, 1_000_000


class Life:
    """One process's run of the reactor. Event n is for key n modulo the number of keys."""

    def __init__(self, job: str, name: str, acknowledged: int) -> None:
        self.name, (self.keys, self.samples) = name, SIZES[job]
        self.is_upgraded = job == "kills" and name != "seed"
        self.acknowledged = acknowledged
        self.written = self.deletions = self.fires = self.wrong = 0
        self.pauses: list[float] = []
        self.figures: dict[str, Any] = {"life": name}
        self.started, self.longest_send = time.perf_counter(), 0.0

    def declare(self) -> ComputationGraphBuilder:
        def build(t: tflo.Builder) -> dict[str, tflo.Expr]:
            t.timestamp("ts", unit="ms")
            x = t.prop("x")
            return {"sum": x.sum("30d")} | ({"mean": x.mean("30d")} if self.is_upgraded else {})

        window_accumulator("w", build, key="key")

        @reactor(name="large", accumulators=["w"], strategy="sequential")
        class Large: ...

        with ComputationGraphBuilder("g", reactor=Large, graph={"check": {"inputs": ["w"]}}) as g:

            @node
            def check(row: tflo.Row) -> None:
                self.fires += 1
                self.wrong += row.value["sum"] != row.ts // self.keys + 1

        return g

    def instrument(self) -> None:
        """Time the pauses, and die in the middle of the transaction that this life is for."""
        put, delete_some, capture = Blobs.put, Blobs.delete_some, Checkpointer.capture
        # A checkpoint follows each round of events, however long the last one took.
        checkpointer._CHECKPOINT_SHARE = 1
        # The state is written once for the migration, and once more before compaction begins.
        shares = {"killed_migrating": 0.5, "killed_compacting": 2.5}
        most = shares.get(self.name, np.inf) * self.keys * self.samples * 16

        def counted_put(*arguments: Any) -> None:
            put(*arguments)
            self.written += len(arguments[-1])
            self.die_if(self.written > most)

        def counted_deletion(*arguments: Any) -> bool:
            is_unfinished = delete_some(*arguments)
            self.deletions += is_unfinished
            self.die_if(self.name == "killed_deleting" and self.deletions > 20)
            return is_unfinished

        async def timed_capture(own: Checkpointer, convert: Callable[[Any], Any]) -> Any:
            started = time.perf_counter()
            state = await capture(own, convert)
            self.pauses.append(time.perf_counter() - started)
            return state

        setattr(Blobs, "put", counted_put)  # noqa: B010
        setattr(Blobs, "delete_some", counted_deletion)  # noqa: B010
        setattr(Checkpointer, "capture", timed_capture)  # noqa: B010

    def die_if(self, is_due: bool) -> None:
        if is_due:
            self.report()
            os.kill(os.getpid(), signal.SIGKILL)

    def report(self) -> None:
        figures = self.figures | {
            "seconds": round(time.perf_counter() - self.started, 1),
            "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
            "written_mb": self.written >> 20,
            "first_pause_ms": round(1e3 * sum(self.pauses[:1])),
            "longest_later_pause_ms": round(1e3 * max(self.pauses[1:], default=0)),
            "longest_send_ms": round(1e3 * self.longest_send),
            "fires": self.fires,
            "wrong": self.wrong,
            "acknowledged": self.acknowledged,
        }
        sys.stdout.write(json.dumps(figures) + "\n")
        sys.stdout.flush()

    def seed(self, runtime: Runtime) -> None:
        """Fill the graph from frames, which is a thousand times quicker than sending events."""
        graph = runtime.reactor("large").running.windows["w"]._runner.graph
        for start in range(0, self.keys * self.samples, FRAME_ROWS):
            rows = np.arange(start, start + FRAME_ROWS)
            graph.run({"key": rows // self.samples, "ts": rows, "x": np.ones(FRAME_ROWS)})

    async def send(self, runtime: Runtime, count: int) -> None:
        """Send the next events with their ids, starting with any that were not acknowledged."""
        for _ in range(count // IN_FLIGHT):
            first, started = self.keys * self.samples + self.acknowledged, time.perf_counter()
            events = (
                {"key": n % self.keys, "ts": n, "x": 1} for n in range(first, first + IN_FLIGHT)
            )
            await asyncio.gather(*(runtime.send("w", event, event["ts"]) for event in events))
            self.acknowledged += IN_FLIGHT
            self.longest_send = max(self.longest_send, time.perf_counter() - started)

    async def run(self, store: str) -> None:
        self.instrument()
        async with Runtime(self.declare(), store=store, retention=1000) as runtime:
            self.figures["load_seconds"] = round(time.perf_counter() - self.started, 1)
            running = runtime.reactor("large").running
            if self.name == "seed":
                await running.changed.until(lambda: running.has_started)
                self.seed(runtime)
            elif self.name == "check":
                await self.send(runtime, self.keys)
            else:
                for _ in range(10) if self.name == "steady" else itertools.count():
                    await self.send(runtime, CHANGED_KEYS)
                    await runtime.idle()
                    while running._checkpointer._covered < running.journal.length:  # type: ignore[union-attr]  # noqa: ASYNC110
                        await asyncio.sleep(0.01)
        self.report()


def main(job: str, store: str) -> None:
    acknowledged = 0
    for name in LIVES[job]:
        command = [sys.executable, "-m", __spec__.name, job, store, name, str(acknowledged)]
        life = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
        sys.stdout.write(life.stdout)
        assert life.returncode == (-signal.SIGKILL if name.startswith("killed") else 0)
        figures = json.loads(life.stdout)
        assert figures["wrong"] == 0
        assert name != "check" or figures["fires"] >= SIZES[job][0] - IN_FLIGHT
        acknowledged = figures["acknowledged"]


if __name__ == "__main__":
    match sys.argv[1:]:
        case [job, store] if job in LIVES:
            main(job, store)
        case [job, store, name, acknowledged]:
            asyncio.run(Life(job, name, int(acknowledged)).run(store))
        case _:
            sys.exit(__doc__)
