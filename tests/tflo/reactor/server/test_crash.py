"""A server that is killed again and again gives the results of one that is not."""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import time

from tests.tflo.reactor.server.servers import Server, eventually, receive

KILLS, EVENTS_PER_LIFE = 20, 150

APP = """
import json
import os
import time

import tflo
from tflo.reactor import ComputationGraphBuilder, node, reactor, window_accumulator

OUTPUT = os.open("results", os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def build(t):
    t.timestamp("ts", unit="ms")
    return t.prop("temp").mean("60ms")


window_accumulator("means", build, key="sensor")


@reactor(name="recorder", accumulators=["means"], strategy="sequential")
class Recorder: ...


with ComputationGraphBuilder("record", reactor=Recorder, graph={"act": {"inputs": ["means"]}}):
    @node
    def act(row):
        time.sleep(0.0002)
        write("acted", [row.key, row.ts, row.value])
        return [row.key, row.ts, row.value]


def write(*line):
    os.write(OUTPUT, json.dumps(line).encode().ljust(127) + b"\\n")


def on_start(runtime):
    runtime.reactor("recorder").subscribe(
        "ids", lambda fire: write(fire.id, fire.results["record"].outputs["act"])
    )
"""

# Importing and compiling take most of a start. So this process does both once, and forks a server
# for each line that it reads. It has never opened the store, so a server inherits no state.
FORKER = """
import os, sys
import psycopg, sqlalchemy.dialects.postgresql, sqlalchemy.dialects.sqlite
import app, tflo, tflo.cli.app, tflo.reactor.server.lifecycle
import tflo.reactor.persistence.reactor_store

graph = tflo.compile(app.build, key="sensor")
graph.restore(graph.snapshot())
graph.prepare()
del sys.modules["app"]
for _ in sys.stdin:
    if not (child := os.fork()):
        tflo.cli.main()
        os._exit(0)
    print(child, flush=True)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


class Lives:
    """Servers on one store, one after another."""

    def __init__(self, folder, store):
        folder.mkdir()
        self.server, self.pid = Server(folder, "--store", store, app=APP), None
        with self.server.log.open("a") as log:
            self.forker = self.server.process = subprocess.Popen(
                [sys.executable, "-c", FORKER, *self.server.arguments],
                cwd=folder,
                env=self.server.environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def start(self):
        (self.server.home / "address").unlink(missing_ok=True)
        print(file=self.forker.stdin, flush=True)
        self.pid = int(self.forker.stdout.readline())

    def stop(self, number):
        pid, self.pid = self.pid, None
        os.kill(pid, number)
        return int(self.forker.stdout.readline())

    def close(self):
        if self.pid:
            with contextlib.suppress(ProcessLookupError):
                self.stop(signal.SIGKILL)
        self.forker.communicate()

    def send(self, events, first, end, kill_after=None):
        """Send events with their ids, and give the number of the first not acknowledged.

        `kill_after` is how many acknowledgements to read, and how many seconds to wait then.
        """
        self.server.wait_until_serving()
        with self.server.socket("accumulator/means?envelope=true", max_queue=None) as socket:
            for number in range(first, end):
                socket.send(json.dumps({"id": number, "event": events[number]}))
            last = min(first + kill_after[0], end) if kill_after else end
            for number in range(first, last):
                answer = receive(socket)
                assert (answer["type"], answer["id"]) == ("ack", number)
            if kill_after:
                time.sleep(kill_after[1])
                assert self.stop(signal.SIGKILL) == -signal.SIGKILL
        return last

    def finish(self, events, first):
        """The distinct results that a node acted on, and the distinct fires with their ids."""
        self.start()
        self.send(events, first, len(events))
        with self.server.client(self.server.token) as self.server.http:
            eventually(lambda: self.server.status("recorder")["health"] == "Live")
            assert self.server.get("reactors/recorder/dead-letters") == []
        assert self.stop(signal.SIGTERM) == 0
        text = (self.server.folder / "results").read_text()
        lines = {(tag, *row) for tag, row in map(json.loads, text.splitlines())}
        acted = {line for line in lines if line[0] == "acted"}
        return acted, lines - acted


def test_kills_change_neither_results_nor_ids(store_url, tmp_path):
    rng = random.Random(5)
    events = [
        {"sensor": rng.choice("abcde"), "ts": number, "temp": rng.uniform(0, 100)}
        for number in range((KILLS + 1) * EVENTS_PER_LIFE)
    ]
    with (
        contextlib.closing(Lives(tmp_path / "calm", "memory")) as calm,
        contextlib.closing(Lives(tmp_path / "killed", store_url)) as lives,
    ):
        expected, first = calm.finish(events, 0), 0
        assert [len(part) for part in expected] == [len(events)] * 2
        for life in range(1, KILLS + 1):
            if life % 4 == 0:  # While it starts and recovers, too.
                lives.start()
                time.sleep(rng.uniform(0, 0.4))
                assert lives.stop(signal.SIGKILL) == -signal.SIGKILL
            lives.start()
            # Some live until about their first periodic checkpoint.
            seconds = rng.uniform(0.9, 1.1) if life % 7 == 0 else rng.expovariate(50)
            moment = rng.randrange(2 * EVENTS_PER_LIFE), seconds
            first = lives.send(events, first, life * EVENTS_PER_LIFE, moment)
        assert lives.finish(events, first) == expected
