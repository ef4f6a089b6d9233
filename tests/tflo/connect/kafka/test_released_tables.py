"""The Kafka tables that an earlier release wrote still open whole."""

import shutil
from pathlib import Path

from tests.released import partitions
from tests.tflo.reactor.live import live


@live
async def test_tables_of_schema_version_1(tmp_path):
    path = shutil.copy(Path(partitions.__file__).with_name("v1-kafka.sqlite"), tmp_path)
    later = [partitions.reading("a", 3), partitions.reading("b", 3)]
    _producer, servers = partitions.cluster_with(partitions.WRITTEN + later)
    router = partitions.router(path, servers)
    garbled, tombstone = await router.dead_letters()
    assert (garbled.id, garbled.key, garbled.payload) == ("readings:1:1", b"a", b"{")
    assert (tombstone.id, tombstone.key, tombstone.payload) == ("readings:2:1", b"b", None)
    assert "JSONDecodeError" in garbled.error
    assert "tombstone" in tombstone.error
    assert await partitions.read(router, len(later)) == {
        "readings:1:3:0": ("a", 3, 13.0),
        "readings:2:2:0": ("b", 3, 2.0),
    }
    assert await router.dead_letters() == [garbled, tombstone]
