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
    machine, core = graph._machine, graph._machine.core

    def held(kind, address, count):
        words = rows_at(address, count, ctypes.sizeof(kind))
        offsets = offsets_of(Piece, kind) + offsets_of(Ring, kind)
        return sum(int(words[:, offset // 8 + 1].sum()) for offset in offsets)

    arenas = [worker.arena for worker in machine.workers(machine.plan.workers)]
    assert all(arena.checks for arena in arenas)
    in_blocks = held(machine.layout.block, core.blocks.data, core.blocks.count)
    assert sum(arena.in_use for arena in arenas) == in_blocks + held(Core, core.__index__(), 1)
