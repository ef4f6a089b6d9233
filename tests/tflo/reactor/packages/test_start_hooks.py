"""A package's `on_start`, and a fleet in a package, across upgrades."""

import asyncio
import time

import pytest

import tflo
from tests.tflo.reactor.live import live, reading, send, until
from tests.tflo.reactor.runtime.test_clocks import alarms, pages
from tests.tflo.reactor.sinks.test_delivery import Pager
from tflo.reactor import Runtime
from tflo.reactor.packages import Watcher, pack, start_hooks
from tflo.reactor.server.metrics import registry_for
from tflo.reactor.sinks.delivery import DeliveryError

APP = """
import asyncio
from pathlib import Path
from tflo.reactor import ComputationGraphBuilder, node, reactor, webhook, window_accumulator
{declaration}
@reactor(name="r", accumulators=["w"], strategy="sequential")
class R: ...

with ComputationGraphBuilder("g", reactor=R, graph={{"x": {{"inputs": ["w"]}}}}):
    @node
    def x(w): ...

async def on_start(runtime):
    for name in {names}:
        note = lambda fire, name=name: runtime.heard.append((name, {version}, fire.inputs["w"]))
        runtime.reactor("r").subscribe(name, note)
    {ending}
"""
FLEET = """
def alarms(t):
    t.timestamp("ts", unit="s")
    x = t.prop("x")
    return {"heat": x.mean("30s").hysteresis(on=80, off=70), "silent": x.silence("1s")}

window_accumulator("w", alarms, key="key", fleet=True, start=Path(__file__).parent / "start.bin")
"""


@pytest.fixture
def deploy(tmp_path):
    (source := tmp_path / "source").mkdir()
    (source / "package.toml").write_text('graph_name = "g"')
    watchers = {}

    async def deploy(runtime, version, names=("audit",), ending="", declaration=""):
        vars(runtime).setdefault("heard", [])
        code = APP.format(version=version, names=names, ending=ending, declaration=declaration)
        (source / "app.py").write_text(code)
        pack(source, tmp_path / "packages")
        await watchers.setdefault(runtime, Watcher(runtime, tmp_path / "packages")).scan()
        (status,) = runtime.packages.values()
        return status["error"]

    return deploy


@pytest.mark.parametrize("stored", [False, True])
@live
async def test_each_version_has_only_its_own_subscribers(stored, deploy, tmp_path):
    async with Runtime.empty(store=tmp_path / "store.db" if stored else None) as runtime:
        assert await deploy(runtime, 1, ["audit", "old"]) is None
        await send(runtime, "w", "first")
        assert await deploy(runtime, 2) is None
        await send(runtime, "w", "second")
        error = await deploy(runtime, 3, ["audit", "new"], ending="raise SystemExit('no key')")
        assert error == "Its on_start raised SystemExit: no key"
        await send(runtime, "w", "third")
    assert [heard for heard in sorted(runtime.heard) if heard[0] != "new"] == [
        ("audit", 1, "first"),
        ("audit", 2, "second"),
        ("audit", 2, "third"),
        ("old", 1, "first"),
    ]
    assert ("new", 3, "third") not in runtime.heard


@live
async def test_a_package_whose_on_start_hangs_is_not_loaded(deploy, monkeypatch):
    monkeypatch.setattr(start_hooks, "MOST_SECONDS", 0.01)
    async with Runtime.empty() as runtime:
        assert "did not return" in await deploy(runtime, 1, ending="await asyncio.sleep(100)")
        assert not runtime.reactors


@pytest.mark.parametrize("stored", [False, True])
@live
async def test_a_fleet_starts_from_a_snapshot_in_its_package(stored, deploy, tmp_path):
    now, history = time.time(), tflo.compile(lambda t: alarms(t, "1s"), key="key")
    history.push(reading(now - 86400, 99))
    history.save(tmp_path / "source" / "start.bin")
    async with Runtime.empty(store=tmp_path / "store.db" if stored else None) as runtime:
        assert await deploy(runtime, 1, declaration=FLEET) is None
        await send(runtime, "w", reading(now - 480, 99), reading(now + 86400))
        (tmp_path / "source" / "start.bin").unlink()
        assert await deploy(runtime, 2, declaration=FLEET) is None
        await send(runtime, "w", reading(now - 440, 20))
        await until(lambda: ("a", "silent") in pages(row for *_, row in runtime.heard[-1:]))
        assert len(runtime.reactor("r").dead_letters()) == 1
    assert [what for _, what in pages(row for *_, row in runtime.heard) if what != "silent"] == [
        "Falling"
    ]


@live
async def test_a_webhook_that_is_down_loses_no_fire_in_an_upgrade(deploy, tmp_path):
    posts = []

    async def receive(reader, writer):
        path = (await reader.readuntil(b"\r\n\r\n")).split()[1]
        posts.append((path, await reader.readexactly(1)))
        status = b"200 OK" if path == b"/mended" else b"503 Down"
        writer.write(b"HTTP/1.1 %b\r\nContent-Length: 0\r\nConnection: close\r\n\r\n" % status)
        writer.close()

    async with (
        await asyncio.start_server(receive, "127.0.0.1", 0) as server,
        Runtime.empty(store=tmp_path / "store.db") as runtime,
    ):
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        for event, path in [(1, "down"), (2, "mended")]:
            sink = f"webhook('{url}/{path}', body=lambda fire: fire.inputs['w'])"
            ending = f"runtime.reactor('r').subscribe('pager', {sink})"
            assert await deploy(runtime, event, [], ending) is None
            await send(runtime, "w", event)
        await until(lambda: (b"/mended", b"2") in posts)
    assert posts[0] == (b"/down", b"1")
    assert [body for path, body in posts if path == b"/mended"] == [b"1", b"2"]


@pytest.mark.parametrize("is_damaged", [False, True])
@live
async def test_a_restart_after_a_refused_upgrade_runs_the_last_good_version(
    is_damaged, deploy, tmp_path
):
    folder, store = tmp_path / "packages", tmp_path / "store.db"
    async with Runtime.empty(store=store) as runtime:
        await deploy(runtime, 1)
        assert await deploy(runtime, 2, ending="raise KeyError('PAGER_URL')")
    if is_damaged:
        (folder / "g.tflo").write_bytes(b"half")
    async with Runtime.empty(store=store) as runtime:
        runtime.heard, watcher = [], Watcher(runtime, folder)
        for _ in range(2):
            await watcher.scan()
        await send(runtime, "w", "event")
        await until(lambda: runtime.heard == [("audit", 1, "event")])
        assert runtime.reactor("r").status()["error"]
        metrics = registry_for(runtime)
        assert metrics.get_sample_value("tflo_package_refused", {"file": "g.tflo"}) == 1
        (folder / "g.tflo").unlink()
        await watcher.scan()
        assert (list(runtime.reactors), list(folder.rglob("*.tflo"))) == ([], [])


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("trouble", ["hung", "failing", None])
@live
async def test_a_renamed_sink_keeps_its_backlog_and_says_so(trouble, stored, deploy, tmp_path):
    class Failing(Pager):
        async def _deliver(self, fire):
            raise DeliveryError("It answered 503.")

    class Noting(Pager):
        async def _deliver(self, fire):
            await until(lambda: not self.hung)
            self.taken.append(fire.inputs["w"])
            return True

    store = tmp_path / "store.db" if stored else None
    async with Runtime.empty(store=store, shutdown_timeout="200ms") as runtime:

        async def subscribe(version, name, sink):
            runtime.sink = sink
            ending = f"runtime.reactor('r').subscribe({name!r}, runtime.sink)"
            assert await deploy(runtime, version, [], ending) is None
            return runtime.reactor("r")

        first = Failing() if trouble == "failing" else Noting(hung=trouble or ())
        handle = await subscribe(1, "pager", first)
        await runtime.send_many("w", [1, 2])
        await until(lambda: handle.status()["fires"] == 2)
        await subscribe(2, "renamed", Noting())
        await runtime.idle()
        assert ("'pager' is no longer" in (handle.status()["cause"] or "")) == bool(trouble)
        await subscribe(3, "pager", last := Noting())
        await runtime.idle()
        assert (handle.status()["cause"], last.taken) == (None, [1, 2] if trouble else [])
