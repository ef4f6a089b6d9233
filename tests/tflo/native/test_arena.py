"""The arena's checking mode finds the misuses that it is there for."""

import ctypes

import pytest

from tests.memory_checks import checked_memory  # noqa: F401
from tflo.native.arena import Arena, allocate, owned, release
from tflo.native.jit import entry


@entry
def take(arena: Arena, size: int) -> int:
    return allocate(arena, size)


@entry
def give(arena: Arena, piece: int, size: int) -> None:
    release(arena, piece, size)


@pytest.fixture
def arena(request):
    return owned(Arena, request.node)


def test_proper_use_passes_and_reuses_the_piece(arena):
    piece = take(arena, 40)
    ctypes.memset(piece, 1, 40)
    assert arena.in_use == 40
    give(arena, piece, 40)
    assert arena.in_use == 0
    assert take(arena, 40) == piece


@pytest.mark.parametrize("offset", [-1, 40])
def test_a_write_outside_a_piece_is_found(arena, offset):
    piece = take(arena, 40)
    ctypes.memset(piece + offset, 1, 1)
    with pytest.raises(AssertionError, match="overrun"):
        give(arena, piece, 40)


def test_a_second_release_and_a_wrong_size_are_found(arena):
    piece = take(arena, 40)
    with pytest.raises(AssertionError, match="another size"):
        give(arena, piece, 32)
    give(arena, piece, 40)
    with pytest.raises(AssertionError, match="twice"):
        give(arena, piece, 40)


def test_a_write_after_the_release_is_found(arena):
    piece = take(arena, 40)
    give(arena, piece, 40)
    ctypes.memset(piece + 16, 1, 1)
    with pytest.raises(AssertionError, match="after its release"):
        take(arena, 40)
