"""`tflo serve` on SQLite, under a load that comes from another process over HTTP."""

import collections
import contextlib
import json
import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import numpy as np
import psutil
import pytest

from benchmarks.race import Footprint
from tests.tflo.reactor.server.servers import Server, eventually

pytestmark = pytest.mark.headline
KEYS, EVENTS_A_SECOND, LOOKUPS_A_SECOND = 10_000, 5_000, 203
"""The lookups' rate is no multiple of the batches', so that they meet every phase of a batch."""
APP = """
import tflo
from tflo.reactor import ComputationGraphBuilder, node, reactor, window_accumulator

WINDOWS = ["1m", "5m", "10m", "30m", "1h", "2h", "3h", "6h", "12h", "24h"]
STATISTICS = ["count", "sum", "mean", "max", "std"]


def features(t):
    t.timestamp("ts", unit="ms")
    return {
        f"{field}_{statistic}_{window}": getattr(t.prop(field), statistic)(window)
        for field in ("amount", "distance")
        for statistic in STATISTICS
        for window in WINDOWS
    }


def outliers(t):
    t.timestamp("ts", unit="ms")
    return t.prop("amount").sum("1h").cross_above(2000.005)


build = %s
window_accumulator("payments", build, key="card")
# Features have a row for every event, and are only looked up. Each outlier fires.
criteria = ["reviews"] if build is features else ["payments"]


@reactor(name="cards", accumulators=["payments", "reviews"], criteria=criteria)
class Cards: ...


with ComputationGraphBuilder("review", reactor=Cards, graph={"flag": {"inputs": ["payments"]}}):

    @node
    def flag(payments):
        return payments.key
"""


class Connection:
    """A minimal HTTP client, since a library's own work would be most of what is measured."""

    def __init__(self, server: Server) -> None:
        self._token = server.token
        self._socket = socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._answers = self._socket.makefile("rb")

    def post(self, route: str, body: bytes) -> bytes:
        head = (
            f"POST /v1/health/accumulators/payments/{route} HTTP/1.1\r\nHost: localhost\r\n"
            f"Authorization: Bearer {self._token}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        self._socket.sendall(head.encode() + body)
        status, length = self._answers.readline(), 0
        while line := self._answers.readline().strip():
            if line.lower().startswith(b"content-length:"):
                length = int(line.partition(b":")[2])
        answer = self._answers.read(length)
        assert b" 200 " in status, answer
        return answer

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._answers.close()
        self._socket.close()


def payments(count: int, start: int = 0) -> list[dict[str, Any]]:
    """Seeded events, at 5,000 a second of event time."""
    random = np.random.default_rng(start)
    cards, numbers = random.integers(KEYS, size=count), (random.random((count, 2)) * 100).round(2)
    return [
        {"card": f"c{card}", "ts": (start + index) // 5, "amount": amount, "distance": distance}
        for index, (card, (amount, distance)) in enumerate(
            zip(cards.tolist(), numbers.tolist(), strict=True)
        )
    ]


def batches(events: list[Any], size: int, with_ids: bool = False) -> list[bytes]:
    bodies = []
    for start in range(0, len(events), size):
        body = {"events": (part := events[start : start + size])}
        if with_ids:
            body["ids"] = [f"payment-{start + index}" for index in range(len(part))]
        bodies.append(json.dumps(body).encode())
    return bodies


@contextlib.contextmanager
def serving(folder: Path, build: str, history: list[Any]) -> Iterator[Server]:
    """A server that has taken some events."""
    with Server(folder, app=APP % build) as server:
        with Connection(server) as client:
            for body in batches(history, 1000):
                client.post("events", body)
        yield server
        assert server.status("cards")["dead_letters"] == 0


def cpu_seconds(server: Server) -> float:
    return sum(psutil.Process(server.process.pid).cpu_times()[:2])


def check_sums(server: Server, events: list[Any]) -> None:
    for card in {event["card"] for event in events[:5]}:
        row = server.post("accumulators/payments/peek", {"card": card})
        spent = sum(event["amount"] for event in events if event["card"] == card)
        assert row["value"]["amount_sum_1h"] == pytest.approx(spent)


def crossings(events: list[Any]) -> int:
    """How many cards' sums pass the level. No event is old enough to leave the window."""
    sums = collections.Counter[str]()
    for event in events:
        sums[event["card"]] += round(event["amount"] * 100)
    return sum(cents > 200_000 for cents in sums.values())


def stream(client: Connection, texts: list[bytes]) -> float:
    """Send events at their rate, and give the seconds of the slowest answer.

    Every 10 ms, or after a slow answer, all that are due go.
    """
    start, sent, longest = time.perf_counter(), 0, 0.0
    while sent < len(texts):
        time.sleep(max(start + sent / EVENTS_A_SECOND + 0.01 - time.perf_counter(), 0))
        due = min(int((time.perf_counter() - start) * EVENTS_A_SECOND), sent + 1000)
        posted = time.perf_counter()
        client.post("events", b'{"events": [%b]}' % b",".join(texts[sent:due]))
        sent, longest = due, max(longest, time.perf_counter() - posted)
    return longest


def look_up(client: Connection, records: list[bytes]) -> list[float]:
    """Peek on a schedule, and give each lookup's seconds.

    A lookup that a slow answer has delayed is timed from when it was due.
    """
    start, seconds = time.perf_counter(), []
    for index, record in enumerate(records):
        due = start + index / LOOKUPS_A_SECOND
        if (early := due - time.perf_counter()) > 0:
            time.sleep(early)
            due = time.perf_counter()
        client.post("peek", record)
        seconds.append(time.perf_counter() - due)
    return seconds


def test_lookup_under_load(
    tmp_path: Path, scaled: Callable[[int], int], footprints: list[Footprint]
) -> None:
    """It lasts two minutes, so that it meets checkpoints, for which a sender has to wait."""
    history = payments(scaled(50_000))
    events = payments(scaled(600_000), len(history))
    count = len(events) * LOOKUPS_A_SECOND // EVENTS_A_SECOND
    records = [json.dumps({"card": e["card"], "amount": 5}).encode() for e in events[:count]]
    texts = [json.dumps(event).encode() for event in events]
    with serving(tmp_path, "features", history) as server, ThreadPoolExecutor(1) as pool:
        check_sums(server, history)  # This also compiles the lookup.
        started, before = time.perf_counter(), cpu_seconds(server)
        with Connection(server) as sender, Connection(server) as client:
            sending = pool.submit(stream, sender, texts)
            seconds = look_up(client, records)
            longest_send = sending.result()
        took, busy = time.perf_counter() - started, cpu_seconds(server) - before
        check_sums(server, history + events)
        before = cpu_seconds(server)
        with Connection(server) as client:
            answers = [client.post("peek", record) for record in records[:2000]]
        each = (cpu_seconds(server) - before) / len(answers)
    assert len(json.loads(answers[0])["value"]) == 100
    median, tail, longest = np.percentile(seconds, [50, 99, 100]) * 1e3
    name = "a lookup of 100 features over HTTP"
    footprints += [
        Footprint(f"{name}, under load: median", median, "ms", None),
        Footprint(f"{name}, under load: 99%", tail, "ms", 5),
        Footprint(f"{name}, under load: longest", longest, "ms", None),
        Footprint(f"{name}: the longest wait of a sender", longest_send * 1e3, "ms", None),
        Footprint(f"{name}: the load", len(events) / took, "events a second", None),
        Footprint(f"{name}: the server's CPU under load", 100 * busy / took, "% of a core", None),
        Footprint(f"{name}: the server's CPU for each", each * 1e6, "µs", None),
    ]


@pytest.mark.parametrize("ids", ["without_ids", "with_ids"])
def test_batches_over_http(
    ids: str, tmp_path: Path, scaled: Callable[[int], int], footprints: list[Footprint]
) -> None:
    history = payments(scaled(20_000))
    events = payments(scaled(500_000), len(history))
    bodies = batches(events, 1000, with_ids=ids == "with_ids")
    with serving(tmp_path, "outliers", history) as server, Connection(server) as client:
        started, before = time.perf_counter(), cpu_seconds(server)
        for body in bodies:
            client.post("events", body)
        took, busy = time.perf_counter() - started, cpu_seconds(server) - before
        expected = crossings(history + events)
        eventually(lambda: server.status("cards")["fires"] == expected)
    name = f"batches of 1,000 over HTTP into a window on SQLite, {ids.replace('_', ' ')}"
    footprints += [
        Footprint(name, len(events) / took, "events a second", None),
        Footprint(f"{name}: time for an event", took / len(events) * 1e6, "µs", 20),
        Footprint(f"{name}: the server's CPU for an event", busy / len(events) * 1e6, "µs", None),
    ]
