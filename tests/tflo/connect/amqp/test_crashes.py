"""Workers that are killed or stopped, and a broker that is killed, in mid-run."""

import asyncio
import json
import os
import signal

from tests.tflo.connect.amqp.broker import PASSWORD
from tests.tflo.connect.amqp.rig import asynchronous, bodies, until

LINE = """
        graph.terminate(graph.process(graph.start("in"), work, name=q("a")), name=q("out"))
"""


@asynchronous
async def test_every_run_ends_or_is_parked_though_a_worker_and_the_broker_are_killed(rig, broker):
    graph = await rig.app(
        """
        def square(n: int):
            note(n)
            time.sleep(0.03)
            return n * n if n % 20 else 1 / 0

        def ready(n: int):
            return -n if n % 2 or (folder / "ready").exists() else None

        copies = graph.fan_out(graph.start("in"), name=q("copy"))
        left = graph.process(copies, square, queue=q("square"))
        right = graph.poll(copies, ready, queue=q("ready"), interval="1s")
        graph.terminate(graph.aggregate([left, right], list, name=q("join")), name=q("out"))
        """,
        retry_interval="200ms",
    )
    workers = [rig.worker(), rig.worker()]
    await rig.has_consumers("join", 2)
    async with graph.client() as client:
        await asyncio.gather(*(client.send("in", n, run=str(n)) for n in range(100)))
        await until(lambda: len(rig.notes()) > 20)
        workers[0].kill()
        await until(lambda: len(rig.notes()) > 60)
        broker.kill()
        assert len(set(rig.notes())) < 100
        await asyncio.to_thread(broker.start)
        (rig.folder / "ready").touch()
        await client.send("in", 101, run="101")
    expected = {(str(n), json.dumps([n * n, -n])) for n in range(102) if n % 20}
    results = await rig.take("out", lambda ms: len({m.message_id for m in ms}) == len(expected))
    parked = await rig.take("square.parked", lambda ms: len({m.message_id for m in ms}) == 5)
    assert {(m.correlation_id, json.dumps(json.loads(m.body))) for m in results} == expected
    assert set(bodies(parked)) == set(range(0, 100, 20))
    assert await rig.counts("copy.parked", "ready.parked", "join.parked") == [0, 0, 0]
    assert workers[1].poll() is None
    assert "Trying again" in rig.log()
    assert PASSWORD not in rig.log()


@asynchronous
async def test_a_message_that_kills_its_workers_is_parked_and_its_neighbours_are_not(rig):
    await rig.app(
        """
        def work(message):
            time.sleep(0.02)
            if isinstance(message, str):
                note(message)
                die()
            return message
        """
        + LINE,
        max_attempts=1,
        concurrency=4,
    )
    await rig.publish("a", 0, 1, "poison", "kills the hook", *range(2, 10))
    rig.worker("--processes", "2")
    assert set(bodies(await rig.take("a.parked", 2))) == {"poison", "kills the hook"}
    await rig.take("out", lambda taken: set(bodies(taken)) == set(range(10)))
    assert await rig.counts("a", "a.suspect", "a.parked") == [0, 0, 0]
    assert 1 <= rig.notes().count("poison") <= 3
    assert [rig.notes().count(f"failure {m}") for m in ("poison", "kills the hook")] == [1, 1]


@asynchronous
async def test_a_poll_goes_on_in_another_worker(rig):
    graph = await rig.app(
        """
        def check(message):
            note(message)
            return "ready" if (folder / "ready").exists() else None

        polled = graph.poll(graph.start("in"), check, name=q("a"), interval="100ms")
        graph.terminate(polled, name=q("out"))
        """
    )
    worker = rig.worker()
    await rig.publish("a", "job", correlation_id="r")
    await until(lambda: len(rig.notes()) > 2)
    worker.kill()
    worker.wait()
    (rig.folder / "ready").touch()
    async with rig.running(graph):
        (result,) = await rig.take("out", 1)
    assert (result.correlation_id, result.body) == ("r", b'"ready"')


WAITING = """
        def work(n):
            note(n)
            while not (folder / "go").exists():
                time.sleep(0.01)
            return n
"""


@asynchronous
async def test_sigterm_finishes_what_has_begun_and_gives_back_the_rest(rig):
    graph = await rig.app(WAITING + LINE, max_attempts=1)
    await rig.publish("a", *range(5))
    worker = rig.worker("--concurrency", "2")
    await until(lambda: len(rig.notes()) == 2)
    worker.terminate()
    await until(lambda: "Stopping" in rig.log())
    (rig.folder / "go").touch()
    assert worker.wait(120) == 0
    await rig.holds("a", 3)
    assert await rig.counts("out") == [2]
    async with rig.running(graph):
        assert sorted(bodies(await rig.take("out", 5))) == list(range(5))
    assert sorted(rig.notes()) == list("01234")


@asynchronous
async def test_a_call_that_hangs_does_not_keep_a_worker_whose_supervisor_is_killed(rig):
    await rig.app(WAITING.replace("note(n)", "note(os.getpid())") + LINE)
    await rig.publish("a", 1)
    supervisor = rig.worker("--grace", "100ms", "--processes", "2")
    await until(rig.notes)
    await rig.has_consumers("a", 2)
    os.kill(supervisor.pid, signal.SIGKILL)
    await until(lambda: "did not finish in time" in rig.log())
    await rig.has_consumers("a", 0)
    await rig.holds("a", 1)
