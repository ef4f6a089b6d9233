"""A store that an earlier release wrote still opens whole."""

import shutil
from pathlib import Path

from tests import processes
from tests.released import reactors
from tests.tflo.reactor.live import live
from tflo.reactor import Runtime


@live
async def test_a_store_of_schema_version_1(tmp_path):
    path = shutil.copy(Path(reactors.__file__).with_name("v1-reactor.sqlite"), tmp_path)
    mailed = []
    async with Runtime(reactors.declare(), store=path) as runtime:
        handle = runtime.reactor("alarms")
        handle.subscribe("mail", mailed.append)
        await reactors.read(runtime, 2)
        await reactors.read(runtime, 5)
        assert await handle.get_state() == {"limit": reactors.Limit((0, 10), reactors.OPENED)}
        event, failed = handle.dead_letters()
        fires = await handle.recent_fires()
    assert (event.kind, event.payload) == ("event", b"{")
    assert (failed.kind, failed.payload["readings"]) == ("fire", ("a", 3, 3.0))
    assert [fire.id for fire in fires] == [1, 2, 4, 5, 6]
    assert [f.results["checks"].outputs.get("check") for f in fires] == [1, 2, None, 4, 5]
    assert "three" in str(fires[2].results["checks"].error)
    assert [fire.id for fire in mailed] == [4, 5, 6]


def test_tflos_own_classes_come_back_in_a_process_that_has_not_imported_them(tmp_path):
    path = shutil.copy(Path(reactors.__file__).with_name("v1-classes.sqlite"), tmp_path)
    script = f"""
        import asyncio, sys
        from tests.released import classes
        from tflo.reactor import Fire, Runtime

        async def read():
            async with Runtime(classes.declare(), store={path!r}) as runtime:
                handle = runtime.reactor("keeper")
                return await handle.get_state(), await handle.recent_fires()

        assert not {{"tflo_ops", "tflo_cep", "tflo.connect"}} & set(sys.modules)
        state, (fire,) = asyncio.run(read())
        assert type(fire) is Fire
        expected = [(type(value), value) for value in classes.instances()]
        for values in (state["values"], fire.inputs["values"], fire.outcomes["echoes"]["echo"]):
            pairs = zip(values, expected, strict=True)
            print([value for value, right in pairs if (type(value), value) != right])
    """
    assert processes.run(script) == ["[]"] * 3
