"""What a function reads from captured objects counts, or else a snapshot asks for a version."""

import argparse
import gc
import weakref
from xml.etree import ElementTree

import pytest

import tflo
from tests.tflo.fingerprint.test_callables import defined
from tflo.errors import SnapshotError
from tflo.plan.fields import identity_of_callable

IMPORTS = """
import argparse, array, collections, configparser, ipaddress, itertools, logging, os, queue, random
import enum, functools, re, string, typing, struct, sys, threading, types
import numpy as np, pandas as pd, polars as pl, pyarrow as pa
from xml.etree.ElementTree import Element
"""
PARSER = "C = configparser.ConfigParser()\nC.read_string('[a]\\nk=@\\nshare=5%')\n"
SETTING = "os.environ['TFLO_K'] = '@'\n"


def function(source):
    return defined(IMPORTS + source)


def identity(source):
    return identity_of_callable(function(source), None)


@pytest.fixture(autouse=True)
def _restore_the_environment(monkeypatch):
    monkeypatch.setenv("TFLO_K", "0")
    monkeypatch.setattr("sys.argv", ["job"])


READ = {
    "option": "C = argparse.Namespace(k=@)\nf = lambda r: C.k",
    "all options": "C = argparse.Namespace(k=@)\nf = lambda r: vars(C)[r]",
    "options in a dict": "C = {'a': argparse.Namespace(k=@)}\nf = lambda r: C[r].k",
    "options as a default": "f = lambda r, c=argparse.Namespace(k=@): c.k",
    "arguments": "sys.argv[1:] = ['@']\nf = lambda r: sys.argv[1]",
    "parser": PARSER + "f = lambda r: C.getint('a', 'k')",
    "section": PARSER + "S = C['a']\nf = lambda r: S.getint('k')",
    "environ": SETTING + "f = lambda r: os.environ['TFLO_K']",
    "environ.get": SETTING + "NAME = 'TFLO_K'\nf = lambda r: os.environ.get(NAME, 0)",
    "getenv": SETTING + "from os import getenv\nf = lambda r: getenv('TFLO_K')",
    "local import": SETTING + "def f(r):\n import os\n return os.getenv('TFLO_K')",
    "series": "C = pd.Series({'k': @})\nf = lambda r: C[r]",
    "index": "C = pd.Series({'k@': 1})\nf = C.get",
    "frame": "C = pd.DataFrame({'a': ['@', pd.NA], 'b': 1.5})\nf = lambda r: C.a[r]",
    "column name": "C = pd.DataFrame({'a@': [1]})\nf = lambda r: C[r]",
    "polars series": "C = pl.Series(['@', None])\nf = lambda r: C[r]",
    "polars frame": "C = pl.DataFrame({'a': [@], 'b': 'x'})\nf = lambda r: C[r]",
    "arrow table": "C = pa.table({'a': [@]})\nf = lambda r: C[r]",
    "arrow array": "C = pa.array([@])\nf = lambda r: C[r]",
    "chain map": "C = collections.ChainMap({}, {'k': @})\nf = lambda r: C[r]",
    "array": "C = array.array('d', [@])\nf = lambda r: C[r]",
    "view": "C = {@: 0}.keys()\nf = lambda r: r in C",
    "struct": "C = struct.Struct('@d')\nf = lambda r: C.unpack(r)",
    "template": "C = string.Template('@')\nf = lambda r: C.substitute(r)",
    "network": "C = ipaddress.ip_network('10.@.0.0/16')\nf = lambda r: r in C",
    "extra field": "import pydantic\nclass C(pydantic.BaseModel, extra='allow'): pass\n"
    "c = C(k=@)\nf = lambda r: c.k",
    "function attribute": "def f(r): return f.k\nf.k = @",
    "order": "C = dict(sorted({1: 0, 2: 0}.items(), reverse=@ == 1))\nf = lambda r: next(iter(C))",
    "inner order": "C = {0: dict.fromkeys([@, 3 - @])}\nf = lambda r: list(C[r])",
    "__missing__": "class C(dict):\n def __missing__(s, k): return @\nc = C()\nf = lambda r: c[r]",
    "dict's attribute": "class C(dict): pass\nc = C()\nc.k = @\nf = lambda r: r(c)",
    "named tuple": "class C(typing.NamedTuple):\n def k(s): return @\nc = C()\nf = lambda r: r(c)",
    "text's method": "class C(str):\n def k(s): return @\nc = C()\nf = lambda r: r(c)",
    "enum's method": "class C(enum.Enum):\n a = 1\n def k(s): return @\nf = lambda r: C.a.k()",
    "enum class": "class C(enum.Enum):\n a = 1\n def k(s): return @\nf = lambda r: C(r).k()",
    "overload": "def g(r): pass\ng = functools.singledispatch(g)\ng.register(int, lambda r: @)\n"
    "f = lambda r: g(r)",
    "environb": SETTING + "f = lambda r: os.environb[b'TFLO_K']",
    "expandvars": SETTING + "f = lambda r: os.path.expandvars('$TFLO_K')",
    "in the user's object": "class C: pass\nc = C()\nc.s = pd.Series([@])\nf = lambda r: r(c)",
    "in a helper's statement": "C = pd.Series([@])\ndef g(r): r.append(C[0])\ndef f(r): g(r)",
}
CHANGED_AND_READ = {
    "memo": "C = {'k': @}\nf = lambda r: C.setdefault(r, 1)",
    "memo as a default": "def f(r, c={'k': @}):\n c[r] = 1\n return c['k']",
    "library memo": "C = collections.UserDict(k=@)\ndef f(r):\n C[r] = 1\n return C['k']",
    "memo in options": "C = argparse.Namespace(m={0: @})\nf = lambda r: C.m.setdefault(r, 1)",
    "memo that holds itself": "C = {0: @}\nC[2] = C\nf = lambda r: C.setdefault(r, 1)",
    "memo that holds its function": "C = {0: @}\nf = C[2] = lambda r: C.setdefault(r, 1)",
    "global": "n = @\ndef f(r):\n global n\n n += 1\n return n",
    "cell": "def g(n):\n def f(r):\n  nonlocal n\n  n += 1\n  return n\n return f\nf = g(@)",
    "attribute": "class C:\n def __call__(s, r):\n  s.n += 1\n  return s.n\nf = C()\nf.n = @",
}
NOT_READ = {
    "other option": "C = argparse.Namespace(k=1, path='@')\nf = lambda r: C.k",
    "other environment variable": SETTING + "f = lambda r: os.getenv('TFLO_OTHER')",
    "order of a table": "C = dict.fromkeys([@, 3 - @])\nf = lambda r: r in C and (C[r], len(C))",
    "order of an inner table": "C = {1: dict.fromkeys([@, 3 - @])}\nf = lambda r: C[r].get(r)",
    "list of calls": "C = [@]\ndef f(r): C.append(r)",
    "dict of counts": "C = {'n': 0, 'started': @}\ndef f(r): C['n'] += 1",
    "count": "n = @\ndef f(r):\n global n\n n += 1",
    "any object's statement": "C = {1: Element('a@')}\ndef f(r): C[r].set('seen', 'yes')",
    "bound method": "note = Element('a@').set\ndef f(r): note('seen', 'yes')",
    "logger": "C = logging.getLogger('@')\nf = lambda r: C.isEnabledFor(r)",
    "locks": "C = threading.Lock(), threading.RLock(), threading.Event()\nf = lambda r: len(C)",
    "queue": "C = queue.Queue()\nC.put(@)\nf = lambda r: C.put(r)",
    "file": "C = sys.__stderr__\nf = lambda r: print(end='', file=C)",
    "counter": "C = itertools.count(@)\nf = lambda r: next(C)",
    "random": "C = random.Random(), np.random.default_rng()\nf = lambda r: C[r].random()",
    "library function": "f = np.nan_to_num",
    "library method": "from dateutil.parser import isoparse\nf = lambda r: isoparse('2026')",
    "sentinel": "C = object()\nf = lambda r: r is C",
}


@pytest.mark.parametrize("name", READ | CHANGED_AND_READ)
def test_what_a_function_reads_counts(name):
    one, again, two = (identity((READ | CHANGED_AND_READ)[name].replace("@", n)) for n in "112")
    assert one == again != two


@pytest.mark.parametrize("name", NOT_READ)
def test_what_a_function_does_not_read_as_data_does_not_count(name):
    assert identity(NOT_READ[name].replace("@", "1")) == identity(NOT_READ[name].replace("@", "2"))


@pytest.mark.parametrize("name", CHANGED_AND_READ | NOT_READ)
def test_running_a_function_does_not_change_its_identity(name):
    f = function((CHANGED_AND_READ | NOT_READ)[name].replace("@", "1"))
    before = identity_of_callable(f, None)
    f(1)
    assert identity_of_callable(f, None) == before


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("C = Element('a')\nf = lambda r: C.text", "ElementTree.Element"),
        ("f = Element('a').get", "ElementTree.Element"),
        ("C = pd.Series([Element('a')])\nf = lambda r: C[r]", "ElementTree.Element"),
        ("f = lambda r: os.environ[r]", "environment variables"),
        ("f = lambda r: dict(os.environ)", "environment variables"),
        ("C = types.ModuleType('mine')\nf = lambda r: getattr(C, r)", "the module mine"),
        ("f = lambda r: os.path.expandvars(r)", "environment variables"),
        ("C = threading.local()\nf = lambda r: C.k", "threading.local"),
        ("f = lambda r: globals()[r]", "global variables"),
        ("f = lambda r: eval('k')", "global variables"),
        ("C = memoryview(b'')\nC.release()\nf = lambda r: C[r]", "cannot be read"),
    ],
)
def test_other_data_needs_a_version(source, named):
    with pytest.raises(SnapshotError, match=f'{named}.*version="1"'):
        identity(source)
    assert identity_of_callable(function(source), "1") == 'function(version="1")'


def test_the_hash_of_the_data_is_fixed():
    """Snapshots hold it, so it must not depend on the version of Python or of a library."""
    sources = [READ[name] for name in ("option", "parser", "environ", "series", "polars frame")]
    found = [identity(s.replace("@", "1"))[-17:-1] for s in [*sources, CHANGED_AND_READ["memo"]]]
    assert found == [
        "0cc76e0dbac7a1e4",
        "5bf522904bb3af13",
        "395d710322cbfe20",
        "0a2c31faff0340ad",
        "f9cd9f4eda9dff8e",
        "1714edb46f2cce12",
    ]


def test_a_variable_is_not_kept_once_its_function_has_gone():
    f = function("C = {1}\nf = lambda r: C.pop()")
    identity_of_callable(f, None)
    variable = weakref.ref(f.__globals__["C"])
    del f
    gc.collect()
    identity(CHANGED_AND_READ["memo"].replace("@", "1"))
    assert variable() is None


def scaled(settings, **options):
    return tflo.compile(lambda t: t.prop(lambda r: r["x"] * settings.k).cumsum(), **options)


def test_changed_data_refuses_a_snapshot_until_the_graph_has_a_version():
    graph = scaled(argparse.Namespace(k=2))
    graph.push({"x": 1})
    with pytest.raises(tflo.FingerprintMismatch, match=r"the data that it reads.*version="):
        scaled(argparse.Namespace(k=3)).restore(graph.snapshot())
    versioned = scaled(argparse.Namespace(k=3), version="1")
    versioned.restore(graph.snapshot())
    assert versioned.push({"x": 1})[0].value == 5
    with pytest.raises(tflo.FingerprintMismatch):
        scaled(argparse.Namespace(k=3), version="2").restore(versioned.snapshot())


def test_a_graph_that_needs_a_version_still_runs():
    gain = ElementTree.fromstring("<gain>2</gain>")
    graph = tflo.compile(lambda t: t.prop(lambda r: r["x"] * float(gain.text)).cumsum())
    assert graph.push({"x": 1})[0].value == 2
    with pytest.raises(SnapshotError, match="version="):
        graph.snapshot()
