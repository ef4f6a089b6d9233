"""Runx graphs in this process or in others, and looks at the broker as another program would."""

import asyncio
import contextlib
import functools
import inspect
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
import uuid

import aio_pika

from tests.processes import CHECKOUT
from tflo.connect.amqp import WorkGraph

PATIENCE = 60
"""It only catches a hang."""


def asynchronous(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(asyncio.wait_for(test(**fixtures), 3 * PATIENCE))

    return run


async def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (await found if inspect.isawaitable(found := condition()) else found):
        assert time.monotonic() < deadline
        await asyncio.sleep(0.03)


def bodies(messages):
    return [json.loads(message.body) for message in messages]


def command(*arguments, **environment):
    return subprocess.run(
        [sys.executable, "-m", "tflo", "amqp", *map(str, arguments)],
        cwd=CHECKOUT,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )


class Rig:
    """`rig("x")` is the name x, made unique to the test."""

    def __init__(self, url, folder):
        self.url, self.folder, self.prefix = url, folder, f"t{uuid.uuid4().hex[:6]}."
        self.failures, self._workers, self._queues = [], [], set()
        self.options = {
            "url": url,
            "store": str(folder / "runs.db"),
            "work_exchange": self("work"),
            "retry_exchange": self("retry"),
            "retry_interval": "50ms",
        }

    def __call__(self, name):
        return self.prefix + name

    def graph(self, accept_failure=None, **options):
        return WorkGraph(accept_failure or self.failures.append, **self.options | options)

    def line(self, function, kind="process", node=None, **options):
        """A graph from the start "in", through the node "a", to the queue "out"."""
        graph = self.graph(**options)
        a = getattr(graph, kind)(graph.start("in"), function, name=self("a"), **node or {})
        graph.terminate(a, name=self("out"))
        return graph

    async def init(self, graph):
        self._queues.update(await graph.init())

    @contextlib.asynccontextmanager
    async def running(self, graph, *nodes, **options):
        await self.init(graph)
        stop = asyncio.Event()
        worker = asyncio.create_task(graph.run(*map(self, nodes), stop=stop, **options))
        try:
            async with graph.client() as client:
                yield client
        finally:
            stop.set()
            await worker

    @contextlib.asynccontextmanager
    async def channel(self):
        async with await aio_pika.connect(self.url) as connection:
            yield await connection.channel()

    async def publish(self, queue, *payloads, **properties):
        async with self.channel() as channel:
            for each in payloads:
                body = each if isinstance(each, bytes) else json.dumps(each).encode()
                message = aio_pika.Message(body, delivery_mode=2, **properties)
                await channel.default_exchange.publish(message, self(queue))

    async def take(self, queue, enough):
        """Messages, until there are so many or a function of them holds."""
        taken = []
        async with self.channel() as channel:
            source = await channel.get_queue(self(queue))

            async def is_enough():
                while not (enough(taken) if callable(enough) else len(taken) >= enough):
                    if (message := await source.get(no_ack=True, fail=False)) is None:
                        return False
                    taken.append(message)
                return True

            await until(is_enough)
        return taken

    async def declaration(self, queue):
        async with self.channel() as channel:
            return (await channel.get_queue(self(queue))).declaration_result

    async def counts(self, *queues):
        return [(await self.declaration(queue)).message_count for queue in queues]

    async def holds(self, queue, count):
        async def is_so():
            return await self.counts(queue) == [count]

        await until(is_so)

    async def has_consumers(self, queue, count):
        async def is_so():
            return (await self.declaration(queue)).consumer_count == count

        await until(is_so)

    async def app(self, source, **options):
        """Write and declare an app that has `graph`, `q` for names and `note` for a trace."""
        head = f"""
            import os, signal, time
            from pathlib import Path
            from tflo.connect.amqp import WorkGraph

            folder = Path({str(self.folder)!r})
            q = {self.prefix!r}.__add__

            def note(text):
                with (folder / "notes").open("a") as file:
                    file.write(f"{{text}}\\n")

            def die():
                os.kill(os.getpid(), signal.SIGKILL)

            def accept_failure(failure):
                note(f"failure {{failure.message}}")
                if failure.message == "kills the hook":
                    die()

            graph = WorkGraph(accept_failure, **{self.options | options!r})
        """
        self.file, names = self.folder / "app.py", {"__name__": __name__}
        self.file.write_text(textwrap.dedent(head) + textwrap.dedent(source))
        exec(compile(self.file.read_text(), self.file, "exec"), names)
        await self.init(names["graph"])
        return names["graph"]

    def notes(self):
        file = self.folder / "notes"
        return file.read_text().splitlines() if file.exists() else []

    def log(self):
        return (self.folder / "log").read_text()

    def worker(self, *arguments):
        with (self.folder / "log").open("a") as log:
            run = [sys.executable, "-m", "tflo", "amqp", "run", self.file, *arguments]
            self._workers.append(
                subprocess.Popen(run, cwd=CHECKOUT, stderr=log, start_new_session=True)
            )
        return self._workers[-1]

    def close(self):
        for worker in self._workers:
            if worker.poll() is None:
                os.killpg(worker.pid, signal.SIGKILL)
                worker.wait()
        asyncio.run(self._delete())

    async def _delete(self):
        """A restart has to recover every queue that is left."""
        async with self.channel() as channel:
            for queue in self._queues:
                await channel.queue_delete(queue)
