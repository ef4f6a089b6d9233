"""tflo refuses to start if a private part of CPython or numba is not as it expects."""

import pytest
from numba.core import codegen, dispatcher

from tests import processes
from tflo.native import compatibility


@pytest.mark.parametrize(
    ("offset", "named"),
    [("TYPE_OFFSET", "header"), ("TUPLE_HASH_OFFSET", "tuple"), ("TIMEDELTA_OFFSET", "timedelta")],
)
def test_a_field_that_has_moved_is_refused(monkeypatch, offset, named):
    compatibility.check()
    monkeypatch.setattr(compatibility, offset, abs(getattr(compatibility, offset) - 8))
    with pytest.raises(ImportError, match=f"the layout of an? .*{named}"):
        compatibility.check()


def test_a_method_that_numba_has_removed_is_refused(monkeypatch):
    monkeypatch.delattr(codegen.CPUCodeLibrary, "_get_module_for_linking")
    with pytest.raises(ImportError, match="_get_module_for_linking"):
        compatibility.check()


def test_a_dispatcher_that_no_longer_uses_its_cache_is_refused(monkeypatch):
    monkeypatch.setattr(dispatcher.Dispatcher, "compile", lambda self, signature: None)
    with pytest.raises(ImportError, match=r"CPUDispatcher\.compile"):
        compatibility.check()


def test_the_check_runs_before_anything_is_compiled():
    script = """
        from numba.core import compiler
        del compiler.CompileResult._rebuild
        import tflo
        try:
            tflo.compile(lambda t: t.prop("x").cumsum())
        except ImportError as error:
            print(error)
    """
    [message] = processes.run(script)
    assert "CompileResult._rebuild. Upgrade tflo" in message
