"""A store that an earlier release wrote still opens whole."""

import shutil
from pathlib import Path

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
