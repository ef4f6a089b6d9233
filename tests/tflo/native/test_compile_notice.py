"""A long wait for the compiler is announced once, and only where a person is watching."""

import gc
import io
import sys
import threading

import pytest
from numba.core.errors import TypingError

from tflo.native import compile_notice, jit


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Cell(io.StringIO):
    __module__ = "ipykernel.iostream"


def double(x: int) -> int:
    return 2 * x


def compile_twice(monkeypatch, stream, patience=0.0, pause=1e6):
    """The lines that two compilations write to a stream."""
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(compile_notice, "_PATIENCE", patience)
    monkeypatch.setattr(compile_notice, "_PAUSE", pause)
    monkeypatch.setattr(jit._Compiler, "_notice", compile_notice.CompileNotice())
    threads = set(threading.enumerate())
    assert [jit.entry(double)(n) for n in (1, 2)] == [2, 4]
    assert set(threading.enumerate()) <= threads
    return stream.getvalue().splitlines() if stream else []


@pytest.mark.parametrize("kind", [Terminal, Cell])
def test_one_wait_is_announced_once(monkeypatch, kind):
    (line,) = compile_twice(monkeypatch, kind())
    assert line.startswith("tflo: compiling")


def test_a_later_wait_is_announced_again(monkeypatch):
    assert len(compile_twice(monkeypatch, Terminal(), pause=-1)) == 2


def test_a_short_wait_is_not_announced(monkeypatch):
    assert compile_twice(monkeypatch, Terminal(), patience=1e6) == []


@pytest.mark.parametrize("stream", [io.StringIO(), None], ids=["pipe", "none"])
def test_nothing_is_written_where_nobody_watches(monkeypatch, stream):
    assert compile_twice(monkeypatch, stream) == []


@pytest.mark.parametrize("enabled", [True, False])
def test_a_failed_compilation_leaves_the_garbage_collector_as_it_was(enabled):
    def wrong(x: int) -> int:
        return x.missing

    (gc.enable if enabled else gc.disable)()
    try:
        with pytest.raises(TypingError):
            jit.entry(wrong)(1)
        assert gc.isenabled() == enabled
    finally:
        gc.enable()
