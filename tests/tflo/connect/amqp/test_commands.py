"""`tflo amqp`, and the errors of a graph that is described or set up wrongly."""

import asyncio
import logging
import signal
import traceback
from xml.etree import ElementTree

import pytest

from tests import processes
from tests.tflo.connect.amqp.broker import PASSWORD
from tests.tflo.connect.amqp.rig import asynchronous, bodies, command, until
from tflo.cli.supervisor import stop_event
from tflo.connect.amqp import AmqpError, WorkGraph, queues
from tflo.service.errors import TopologyError

APP = """
from __future__ import annotations
from typing import Literal
from tflo.connect.amqp import WorkGraph

def add(parts: list[int]) -> NotImported: ...

graph = WorkGraph()
copies = graph.fan_out(graph.start("in"), name="copy", type=Literal['<a>"'])
polled = graph.poll(copies, len, queue="jobs")
graph.terminate(graph.aggregate([copies, polled], add), name="out")
"""
MERMAID = """flowchart TD
  n0(["start in"])
  n1["fan_out copy"]
  n0 -->|"copy: typing.Literal#91;#39;#60;a#62;#34;#39;#93;"| n1
  n2{{"poll len"}}
  n1 -->|"jobs: Any"| n2
  n3["aggregate add"]
  n1 -->|"add: int"| n3
  n2 -->|"add: int"| n3
  n4(["terminate out"])
  n3 -->|"out: Any"| n4"""


def test_draw_needs_no_broker_and_nothing_of_the_server(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    script = """
        import sys
        sys.modules.update(dict.fromkeys(["httpx", "fastapi", "uvicorn", "websockets", "numba"]))
        from tflo.cli import main
        main()
    """
    assert processes.run(script, "amqp", "draw", tmp_path / "app.py") == MERMAID.splitlines()
    assert command("draw", f"{tmp_path}/app.py:graph", "--output-dir", tmp_path / "to").stdout
    assert (tmp_path / "to/graph.mmd").read_text() == MERMAID + "\n"
    texts = set(ElementTree.parse(tmp_path / "to/graph.svg").getroot().itertext())
    assert {"len", "poll", "jobs: Any", "copy: typing.Literal['<a>\"']"} <= texts


@asynchronous
async def test_options_replace_the_settings_and_only_the_named_nodes_run(rig):
    rig.file = rig.folder / "app.py"
    rig.file.write_text(f"""
import sys
from tflo.connect.amqp import WorkGraph
graph = WorkGraph(main_init=lambda: print("set up", file=sys.stderr))
a = graph.process(graph.start("in"), lambda n: n + 1, name="a", queue={rig("a")!r})
b = graph.process(a, lambda n: n * 2, name="b", queue={rig("b")!r})
graph.terminate(b, name={rig("out")!r})
""")
    options = ["--work-exchange", rig("w"), "--retry-exchange", rig("r")]
    options += ["--retry-queue-prefix", "again-", "--retry-queue-suffix", "-later"]
    early = command("run", rig.file, *options, "--processes", "2", "--url", rig.url)
    assert early.returncode == 1
    assert early.stderr.endswith("Has `tflo amqp init` been run?\n")
    unknown = command("run", rig.file, "c")
    assert unknown.stderr == "error: There is no node to run named 'c', only ['a', 'b'].\n"

    made = command("init", rig.file, *options, "--no-init-output-queue", TFLO_AMQP_URL=rig.url)
    assert made.stdout.split() == [
        form.format(rig(name))
        for name in "ab"
        for form in ("{}", "again-{}-later", "{}.suspect", "{}.parked")
    ]
    rig.worker("a", *options, "--url", rig.url)
    await rig.publish("a.parked", 1)
    assert (
        command("replay", rig.file, "a", *options[:2], "--url", rig.url).stdout == "Sent back: 1\n"
    )
    assert bodies(await rig.take("b", 1)) == [2]
    assert (await rig.declaration("b")).consumer_count == 0
    assert rig.log().startswith("set up\n")


@asynchronous
async def test_no_error_or_log_shows_the_password(rig, broker, caplog):
    caplog.set_level(logging.DEBUG)
    place = f"127.0.0.1:{broker.port}"
    for url, reason in {
        f"amqp://tflo:{PASSWORD}x@{place}": "refused",
        f"amqp://tflo:{PASSWORD}@{place}/nowhere": "nowhere",
        f"amqp://tflo:1/{PASSWORD}@{place}": "cannot be used",
        f"amqp://tflo:1?{PASSWORD}@{place}": "cannot be used",
        f"amqp://tflo:{PASSWORD}#@{place}": "cannot be used",
        f"http://tflo:{PASSWORD}@{place}": "cannot be used",
    }.items():
        graph = rig.line(len, url=url)
        with pytest.raises(AmqpError, match=reason) as caught:
            await asyncio.wait_for(graph.run(), 20)
        shown = "".join(traceback.format_exception(caught.value))
        assert PASSWORD not in shown + caplog.text + repr(graph.settings)


@asynchronous
async def test_a_function_gives_the_url_at_each_connection(rig):
    asked = []

    def url():
        asked.append(1)
        if len(asked) == 3:
            raise OSError("The vault is down.")
        return rig.url

    graph = rig.line(len, url=url)
    async with rig.running(graph), rig.channel() as channel:
        await rig.has_consumers("a", 1)
        await channel.queue_delete(rig("a.suspect"))
        await until(lambda: len(asked) > 3)
        await graph.init()
        await rig.publish("a", "four")
        assert bodies(await rig.take("out", 1)) == [4]


class Plain: ...


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda g, s: None, "Nothing reads 'in'"),
        (lambda g, s: [g.process(s, len), g.process(s, str)], "Put a fan_out"),
        (lambda g, s: g.process(g.process(s, len), len), "two nodes named 'len'"),
        (lambda g, s: g.process(g.terminate(s, name="out"), len), "is an end"),
        (lambda g, s: g.process(WorkGraph().start("in"), len), "no node of this graph"),
        (lambda g, s: g.process(s, lambda m: m), "name="),
        (lambda g, s: g.process(s, divmod), "one argument"),
        (lambda g, s: g.process(s, None, name="a"), "needs a function"),
        (lambda g, s: g.process(s, len, type=Plain), "cannot carry Plain"),
        (lambda g, s: g.process(s, len, queue="amq.x"), "cannot start"),
        (lambda g, s: g.aggregate([s, s], len), "twice"),
        (lambda g, s: g.aggregate(s, len), "a list"),
        (lambda g, s: g.terminate(g.process(s, len), name="len.retry"), "for two things"),
    ],
)
def test_a_wrong_graph_is_refused(mistake, message):
    graph = WorkGraph()
    with pytest.raises(TopologyError, match=message):  # noqa: PT012
        mistake(graph, graph.start("in"))
        graph.client()


@pytest.mark.parametrize(
    "option",
    [{"max_attempts": 0}, {"prefetch": 70_000}, {"retry_interval": "31d"}, {"retries": 1}],
    ids=str,
)
def test_a_wrong_option_is_named(option):
    graph = WorkGraph()
    with pytest.raises((ValueError, TypeError), match=next(iter(option))):
        graph.process(graph.start("in"), len, **option)


@asynchronous
async def test_a_signal_stops_a_worker_whose_loop_takes_no_handlers_as_on_windows(monkeypatch):
    def refuse(*_):
        raise NotImplementedError

    monkeypatch.setattr(asyncio.get_running_loop(), "add_signal_handler", refuse)
    before = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        stop = stop_event()
        signal.raise_signal(signal.SIGTERM)
        await stop.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@pytest.mark.parametrize("recovers", [True, False])
@asynchronous
async def test_a_starting_worker_waits_a_while_for_a_queue_that_is_not_found(
    rig, monkeypatch, recovers
):
    monkeypatch.setattr(queues, "_RECOVERY_SECONDS", 60 if recovers else 0.3)
    graph, stop = rig.line(str), asyncio.Event()
    await rig.init(graph)
    async with rig.channel() as channel:
        await channel.queue_delete(rig("a.parked"))
    worker = asyncio.create_task(graph.run(stop=stop))
    if recovers:
        assert not (await asyncio.wait([worker], timeout=0.5))[0]
        await rig.init(graph)
        await rig.has_consumers("a", 1)
        stop.set()
        await worker
    else:
        with pytest.raises(AmqpError, match="amqp init"):
            await worker
