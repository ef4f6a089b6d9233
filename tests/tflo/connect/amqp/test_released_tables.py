"""The tables of aggregates that an earlier release wrote still open whole."""

import contextlib
import shutil
from pathlib import Path

import pytest

from tests.released import aggregates
from tests.tflo.connect.amqp.rig import asynchronous, bodies


@pytest.fixture
def released_rig(broker, tmp_path):
    with contextlib.closing(aggregates.rig_on(broker, tmp_path)) as rig:
        yield rig


@asynchronous
async def test_tables_of_schema_version_1(released_rig, tmp_path):
    rig = released_rig
    path = shutil.copy(Path(aggregates.__file__).with_name("v1-amqp.sqlite"), tmp_path)
    async with rig.running(aggregates.declare(rig, path, lambda parts: ["now", *parts])) as client:
        await client.send("left", 2, run="done")
        await client.send("right", 3, run="done")
        await client.send("right", 5, run="sealed")
        await client.send("right", 6, run="open")
        results = await rig.take("out", 2)
    by_run = dict(zip((result.correlation_id for result in results), bodies(results), strict=True))
    assert by_run == {"sealed": ["then", 4, 5], "open": ["now", 1, 6]}
    assert await rig.counts("join", "out", "join.parked") == [0, 0, 0]
