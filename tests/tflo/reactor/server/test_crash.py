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
import os, sys, time
import psycopg, sqlalchemy.dialects.postgresql, sqlalchemy.dialects.sqlite
import app, tflo, tflo.cli.app, tflo.reactor.server.lifecycle
from tflo.reactor.persistence import journal
from tflo.reactor.persistence.reactor_store import ReactorStore
from tflo.reactor.runtime import checkpointer
from tflo.runner.checkpoints import Checkpoints, resume
from tflo.store.blobs import Blobs

Checkpoints.part_bytes = checkpointer._BUFFER_BYTES = journal._PARTS_PER_COMMIT = 1
Blobs.row_bytes = 300
TRAPS = {
    # Some of a checkpoint's parts are durable, and its head is not.
    "parts": (ReactorStore, "commit", lambda _, c: c["parts"] and not c["checkpoint"]),
    # A compaction has made parts obsolete, and the transaction that deletes some is open.
    "deletion": (Blobs, "delete_some", lambda a, _: "series" in a[2] and a[4]),
}

def set_trap(owner, name, is_hit):
    method = getattr(owner, name)

    def trapped(*arguments, **keywords):
        result = method(*arguments, **keywords)
        if os.path.exists("armed") and is_hit(arguments, keywords):
            os.rename("armed", "trapped")
            time.sleep(600)
        return result

    setattr(owner, name, trapped)

parts, saved = {}, []
for first in (0, 10, 20):  # It compiles each kind of checkpoint, and resuming from them.
    graph = tflo.compile(app.build, key="sensor")
    if saved:
        read = lambda first, end: map(parts.get, range(first, end))
        resume(graph, saved, accept_fresh=False, option="", read_parts=read)
    graph.prepare()
    checkpoints = Checkpoints(graph)
    for ts in range(first, first + 10):
        graph.push({"sensor": "ab"[ts % 2], "ts": ts, "temp": 1.0})
        saved = [checkpoints.write(parts.__setitem__).data]
del sys.modules["app"]
for mode in map(str.strip, sys.stdin):
    if not (child := os.fork()):
        if mode:
            checkpointer._CHECKPOINT_SECONDS, checkpointer._CHECKPOINT_SHARE = 0.01, 1
        if mode in TRAPS:
            set_trap(*TRAPS[mode])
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

    def start(self, mode=""):
        """With a mode, checkpoints come one after another. It may also name one of the TRAPS."""
        (self.server.home / "address").unlink(missing_ok=True)
        print(mode, file=self.forker.stdin, flush=True)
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

    def send_until_trapped(self, events, first, end):
        """Send events in turn, kill the server in its trap, and give the first not acknowledged."""
        self.server.wait_until_serving()
        trapped = self.server.folder / "trapped"
        with self.server.socket("accumulator/means?envelope=true") as socket:
            (self.server.folder / "armed").touch()
            for number in range(first, end):
                socket.send(json.dumps({"id": number, "event": events[number]}))
                while not trapped.exists():
                    with contextlib.suppress(TimeoutError):
                        assert json.loads(socket.recv(0.05))["type"] == "ack"
                        break
                if trapped.exists():
                    break
                time.sleep(0.002)
            eventually(trapped.exists)
            assert self.stop(signal.SIGKILL) == -signal.SIGKILL
        trapped.unlink()
        return number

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
            if trap := {2: "parts", 3: "deletion"}.get(life % 8):
                lives.start(trap)
                first = lives.send_until_trapped(events, first, life * EVENTS_PER_LIFE)
                continue
            lives.start("often" if life % 5 == 0 else "")
            # Some live until about their first periodic checkpoint.
            seconds = rng.uniform(0.9, 1.1) if life % 7 == 0 else rng.expovariate(50)
            moment = rng.randrange(2 * EVENTS_PER_LIFE), seconds
            first = lives.send(events, first, life * EVENTS_PER_LIFE, moment)
        assert lives.finish(events, first) == expected
