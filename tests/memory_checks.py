"""The arena's checking mode for a test module, which imports the fixture, and a test for leaks."""

import ctypes

import pytest

from tflo.engine.state import Core
from tflo.native.arena import Piece
from tflo.native.arrays import rows_at
from tflo.native.ring import Ring
from tflo.native.structs import offsets_of


@pytest.fixture(autouse=True, scope="module")
def checked_memory():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TFLO_CHECK_MEMORY", "1")
        yield


def assert_no_leak(graph):
    """The keys and the engine must hold every byte that the arenas have given out."""
    machine = graph._machine

    def held(kind, address, count):
        words = rows_at(address, count, ctypes.sizeof(kind))
        offsets = offsets_of(Piece, kind) + offsets_of(Ring, kind)
        return sum(int(words[:, offset // 8 + 1].sum()) for offset in offsets)

    given = owned = 0
    for keyspace in machine.keyspaces:
        core, workers = keyspace.core, keyspace.workers(machine.plan.workers)
        assert all(worker.arena.checks for worker in workers)
        given += sum(worker.arena.in_use for worker in workers)
        owned += held(Core, core.__index__(), 1)
        for blocks in (core.blocks, *(worker.blank for worker in workers)):
            owned += held(keyspace.layout.block, blocks.data, blocks.count)
    assert given == owned
