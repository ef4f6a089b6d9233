"""Packing, unpacking within limits, and keeping a runtime in step with a folder."""

import asyncio
import logging
import stat
import sys
import zipfile

import pytest

from tflo import Absent
from tflo.reactor import Runtime, registry
from tflo.reactor.packages import PackageError, Watcher, archives, pack, watch
from tflo.reactor.packages.archives import Archive

APP = """
from tflo.reactor import ComputationGraphBuilder, node, reactor, state_accumulator
import models
from .models import Reading

@state_accumulator(capacity=10)
def {name}_seen(): ...

@reactor(name="{name}", accumulators=["{name}_seen"])
class R: ...

with ComputationGraphBuilder("{name}", reactor=R, graph={{"x": {{"inputs": ["{name}_seen"]}}}}):
    @node
    def x(seen):
        from models import VERSION
        assert models.Reading is Reading
        return VERSION, [r.value if isinstance(r, Reading) else r for r in seen]
"""
MODELS = """
from dataclasses import dataclass
VERSION = {version}
@dataclass
class Reading:
    value: int
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "packages").mkdir()
    return tmp_path / "packages"


@pytest.fixture
def publish(tmp_path, folder):
    def publish(version=1, name="p", manifest=None, code="", file=None):
        source = tmp_path / name
        source.mkdir(exist_ok=True)
        (source / "package.toml").write_text(manifest or f'graph_name = "{name}"')
        (source / "app.py").write_text(APP.format(name=name) + code)
        (source / "models.py").write_text(MODELS.format(version=version))
        return pack(source, folder / file if file else folder)

    return publish


def run(folder, scenario, **options):
    async def main():
        async with asyncio.timeout(300), Runtime.empty(**options) as runtime:
            await scenario(runtime, Watcher(runtime, folder).scan)

    asyncio.run(main())


async def answer(runtime, event, name="p"):
    await runtime.send(f"{name}_seen", event)
    await runtime.idle()
    (*_, fire) = await runtime.reactor(name).recent_fires()
    return fire.results[name].outputs["x"]


def test_pack_is_repeatable_and_leaves_out_what_is_hidden(publish, tmp_path, folder):
    first = publish().read_bytes()
    (tmp_path / "p" / ".env").write_text("secret")
    assert publish().read_bytes() == first
    assert list(folder.iterdir()) == [folder / "p.tflo"]
    assert Archive(folder / "p.tflo").names == ["app.py", "models.py", "package.toml"]


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ('graph_name = "p"\ncolour = "red"', "unknown fields.*colour"),
        ('[package]\ntype = "graph"\n[metadata]\ngraph_name = "p"', "unknown fields.*type"),
        ('graph_name = "p"\n[graph]', "unknown fields.*graph"),
        ('name = "p"', "needs a graph_name"),
        ("graph_name = 3", "must be text"),
        ('graph_name = "p"\nreaction_mode = "often"', "reaction_mode"),
        ('graph_name = "p"\ninput_strategy = "oldest"', "input_strategy"),
        ('graph_name = "p"\nname = "../p"', "cannot name"),
        ('graph_name = "p"\nentry = "../app.py"', "entry"),
        ('graph_name = "p"\n[metadata]\ngraph_name = "q"', "twice"),
        ('graph_name = "p"\nreset_changed = "no"', "true or false"),
        ("graph_name", "not valid TOML"),
    ],
)
def test_a_bad_manifest_is_refused(publish, manifest, message):
    with pytest.raises(PackageError, match=message):
        publish(manifest=manifest)


def test_pack_refuses_bad_syntax_links_and_other_folders(publish, tmp_path):
    with pytest.raises(PackageError, match=r"app\.py is not valid Python"):
        publish(code="def")
    (tmp_path / "p" / "link.py").symlink_to("app.py")
    with pytest.raises(PackageError, match="is a link"):
        publish()
    with pytest.raises(PackageError, match=r"no package\.toml"):
        pack(tmp_path)


@pytest.mark.parametrize("name", ["../out.py", "a/../../out.py", "{}/out.py", "..\\out", "c:out"])
def test_a_path_cannot_leave_the_folder(publish, tmp_path, name):
    path = publish()
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(name.format(tmp_path), "")
    with pytest.raises(PackageError, match="outside"):
        Archive(path)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("external_attr", stat.S_IFLNK << 16, "link"),
        ("compress_type", zipfile.ZIP_BZIP2, "deflated"),
    ],
)
def test_only_plain_entries_are_taken(publish, field, value, message):
    path, entry = publish(), zipfile.ZipInfo("odd")
    setattr(entry, field, value)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(entry, "app.py")
    with pytest.raises(PackageError, match=message):
        Archive(path)


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [("MOST_ENTRIES", 3, "4 entries"), ("MOST_BYTES", 10**4, "expands"), ("MOST_BYTES", 9, "has")],
)
def test_limits(publish, monkeypatch, limit, value, message):
    path = publish()
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros", bytes(10**5))
    monkeypatch.setattr(archives, limit, value)
    with pytest.raises(PackageError, match=message):
        Archive(path)


def test_an_entry_cannot_expand_past_the_size_that_it_declares(publish, tmp_path):
    path = publish()
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros", bytes(10**6))
        archive.getinfo("zeros").file_size = 10
    with pytest.raises(PackageError, match="cannot be unpacked"):
        Archive(path).unpack(tmp_path / "out")
    assert (tmp_path / "out" / "zeros").stat().st_size <= 10


def test_load_upgrade_and_unload(publish, folder):
    async def scenario(runtime, scan):
        publish(1)
        publish(7, name="q")
        await scan()
        assert await answer(runtime, 10) == (1, [10])
        path = publish(2)
        await scan()
        assert await answer(runtime, 20) == (2, [10, 20])
        assert await answer(runtime, 30, "q") == (7, [30])
        path.unlink()
        await scan()
        assert list(runtime.reactors) == ["q"]

    run(folder, scenario)
    assert "p" not in registry.current().graphs
    assert not {"models", "_tflo_package_p", "_tflo_package_p.models"} & set(sys.modules)


@pytest.mark.parametrize(
    "change",
    [
        {"code": "1 / 0"},
        {"code": "raise SystemExit"},
        {"manifest": 'name = "p"\ngraph_name = "other"'},
        None,
    ],
    ids=["raises", "exits", "no such graph", "half written"],
)
def test_a_broken_version_leaves_the_old_one_running(publish, folder, caplog, change):
    async def scenario(runtime, scan):
        publish(1)
        await scan()
        path = publish(2, **change or {})
        if change is None:
            path.write_bytes(path.read_bytes()[:200])
        await scan()
        await scan()
        assert await answer(runtime, 10) == (1, [10])
        publish(3)
        await scan()
        assert await answer(runtime, 20) == (3, [10, 20])

    run(folder, scenario)
    (record,) = [record for record in caplog.records if record.levelno >= logging.ERROR]
    assert "p.tflo was not loaded" in record.message


def test_the_newest_file_of_a_package_runs_and_removing_it_rolls_back(publish, folder):
    async def scenario(runtime, scan):
        publish(1, file="p-1.tflo")
        await scan()
        newer = publish(2, file="p-2.tflo")
        await scan()
        assert await answer(runtime, 10) == (2, [10])
        newer.unlink()
        await scan()
        assert await answer(runtime, 20) == (1, [10, 20])

    run(folder, scenario)


def test_the_manifest_overrides_the_reactor(publish, folder):
    async def scenario(runtime, scan):
        await scan()
        spec = runtime.reactor("p").spec
        assert (spec.mode, spec.strategy) == ("when_all", "sequential")

    fields = 'graph_name = "p"\nreaction_mode = "when_all"\ninput_strategy = "sequential"'
    path = publish(manifest=f'[package]\nname = "my-p"\nversion = "1"\n[metadata]\n{fields}')
    assert path.name == "my-p.tflo"
    run(folder, scenario)


@pytest.mark.parametrize("restarts", [False, True])
def test_stored_dataclasses_become_the_next_version_s(publish, folder, tmp_path, restarts):
    async def upgraded(runtime, scan):
        publish(2)
        await scan()
        assert await answer(runtime, 6) == (2, [5, 6])

    async def first(runtime, scan):
        publish(1)
        await scan()
        await answer(runtime, sys.modules["_tflo_package_p.models"].Reading(5))
        if not restarts:
            await upgraded(runtime, scan)

    store = tmp_path / "state.db"
    run(folder, first, store=store)
    if restarts:
        run(folder, upgraded, store=store)


def test_watch_waits_for_its_folder_and_leaves_packages_running(publish, folder):
    async def scenario(runtime, _):
        folder.rmdir()
        task = asyncio.create_task(watch(runtime, folder, 0.01))
        await asyncio.sleep(0.03)
        publish()
        while not runtime.reactors:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.wait([task])
        assert await answer(runtime, 10) == (1, [10])

    run(folder, scenario)


def test_a_link_that_leads_nowhere_hides_no_package(publish, folder):
    async def scenario(runtime, scan):
        await scan()
        assert list(runtime.reactors) == ["p"]

    publish()
    (folder / "loop.tflo").symlink_to("loop.tflo")
    run(folder, scenario)


WINDOW = """
from tflo.reactor import window_accumulator

def total(t):
    t.timestamp("ts", unit="s")
    return t.prop(lambda event: event["x"] * {scale}).sum(3)

window_accumulator("p_seen", total)
with ComputationGraphBuilder("p", reactor=R, graph={{"x": {{"inputs": ["p_seen"]}}}}):
    @node
    def x(row):
        return models.VERSION, row.value
"""


@pytest.mark.parametrize("accepted_by", ["manifest", "runtime"])
def test_a_window_keeps_its_state_unless_a_reset_is_accepted(publish, folder, accepted_by):
    async def scenario(runtime, scan):
        async def deploy(version, scale, manifest=""):
            code = WINDOW.format(scale=scale)
            publish(version, code=code, manifest=f'graph_name = "p"\n{manifest}')
            await scan()
            return await answer(runtime, {"ts": version, "x": version})

        answers = [await deploy(version, 1) for version in range(4)]
        assert answers[3] == (3, 1 + 2 + 3)
        accept = "reset_changed = true" if accepted_by == "manifest" else ""
        assert await deploy(4, 2, "" if accept else "reset_changed = false") == (3, 2 + 3 + 4)
        (status,) = runtime.packages.values()
        assert (status["file"], status["status"]) == ("p.tflo", "refused")
        assert "reset_changed = true" in status["error"]
        assert status["error"] in runtime.reactor("p").status()["error"]
        answers = [await deploy(version, 2, accept) for version in (5, 6, 7)]
        assert (answers[0], answers[2]) == ((5, Absent.WarmingUp), (7, 2 * (5 + 6 + 7)))
        assert [status["status"] for status in runtime.packages.values()] == ["running"]
        assert runtime.reactor("p").status()["error"] is None

    run(folder, scenario, reset_changed=accepted_by == "runtime")
