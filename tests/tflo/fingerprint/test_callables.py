"""A callable's identity follows what it computes, and nothing else."""

import functools
import itertools
import linecache
import math
import operator
import os.path

import numba
import numpy as np
import pytest

from tests import processes
from tflo.fingerprint.callables import identify

CELLS = itertools.count()


def defined(source):
    """The `f` of some source that is run as a notebook runs a cell."""
    name, space = f"<cell {next(CELLS)}>", {"__name__": "__main__"}
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    exec(compile(source, name, "exec"), space)
    return space["f"]


def identity(source):
    text = identify(defined(source))
    assert text is not None
    return text


def test_names_comments_annotations_decorators_and_layout_do_not_count():
    dressed = '''
import numba
RATE = 0x10
@numba.njit
def other(r: int,) -> float:
    """Words."""
    return (r *  # more words
            RATE)
f = other
'''
    assert identity(dressed) == identity("K = 16\nf = lambda r: r * K")


OBJECT = "class C:\n def __init__(s, k): s.k = k\n def __call__(s, r): return r * s.k\n"
TEMPLATES = {
    "body": "f = lambda r: r * @",
    "global": "K = @\nf = lambda r: r * K",
    "default": "K = @\nf = lambda r, k=K: r * k",
    "keyword default": "K = @\nf = lambda r, *, k=K: r * k",
    "closure": "f = (lambda k: lambda r: r * k)(@)",
    "comprehension": "K = @\nf = lambda r: [x * K for x in r]",
    "f-string": "f = lambda r: f'{r:>@}' 'x'",
    "function": "def g(r): return @\nf = lambda r: g(r)",
    "cycle": "def g(r): return f(r) + @\ndef f(r): return g(r)",
    "dispatcher": "import numba\ng = numba.njit(lambda r: @)\nf = lambda r: g(r)",
    "cached": "import functools\ng = functools.cache(lambda r: @)\nf = lambda r: g(r)",
    "list": "K = [@]\nK.append(K)\nf = lambda r: K[r]",
    "dict": "K = {'a': {@}}\nf = lambda r: K.get(r)",
    "array": "import numpy\nK = numpy.full(5000, @)\nf = lambda r: K[r]",
    "pattern": "import re\nK = re.compile('@')\nf = lambda r: K.match(r)",
    "date": "import datetime\nK = datetime.date(2024, 1, @)\nf = lambda r: r > K",
    "enum": "import enum\nclass E(enum.Enum): A = @\nf = lambda r: E.A",
    "class constant": "class C: K = @\nf = lambda r: C.K",
    "class": "class C:\n def get(s): return @\nf = lambda r: C().get()",
    "namespace": "import types\nK = types.SimpleNamespace(k=@)\nf = lambda r: K.k",
    "partial": "import functools\nf = functools.partial(lambda k, r: r * k, @)",
    "itemgetter": "import operator\nf = operator.itemgetter(@)",
    "attrgetter": "import operator\nf = operator.attrgetter('a@')",
    "builtin method": "f = {'a': @}.get",
    "object": OBJECT + "f = C(@)",
    "method": OBJECT + "f = C(@).__call__",
    "super": OBJECT + "class D(C):\n def __call__(s, r): return super().__call__(r)\nf = D(@)",
    "property": "class C:\n k = property(lambda s: @)\n def m(s, r): return s.k\nf = C().m",
    "dataclass": (
        "import dataclasses\n@dataclasses.dataclass(slots=True)\nclass C: k: int\n"
        "K = C(@)\nf = lambda r: r(K)"
    ),
}


@pytest.mark.parametrize("template", TEMPLATES.values(), ids=TEMPLATES)
def test_a_constant_counts_wherever_it_is(template):
    one, again, two = (
        identity(template.replace("@", digit).replace(f"{digit}data", "@data")) for digit in "112"
    )
    assert one == again != two


@pytest.mark.parametrize(
    "source",
    [
        "seen = []\ndef f(r): seen.append(r)",
        "seen = {}\ndef f(r): seen[r] = 1",
        "seen = {'a': []}\ndef f(r): seen['a'].append(r)",
        "seen = set()\ndef g(r): seen.add(r)\nf = lambda r: (len(seen), g(r))",
        "def f(r, seen=[]): seen.append(r)",
        "n = 0\ndef f(r):\n global n\n n += 1",
        "def make():\n n = 0\n def f(r):\n  nonlocal n\n  n += 1\n return f\nf = make()",
        "class C:\n n = 0\n def __call__(s, r): s.n += 1\nf = C()",
        "import collections\nK = collections.defaultdict(int, a=1)\nf = lambda r: K[r]",
    ],
)
def test_what_the_source_changes_does_not_count(source):
    function = defined(source)
    before = identify(function)
    function(1)
    assert identify(function) == before is not None


def test_lambdas_on_one_line_are_told_apart():
    one, two, outer = (lambda r: r + 1), (lambda r: r + 2), (lambda r: lambda r: r + 3)
    assert identify(one) == identity("f = lambda r: r + 1")
    assert identify(two) == identity("f = lambda r: r + 2")
    assert identify(outer(0)) == identity("f = lambda r: r + 3") != identify(outer)


def test_source_is_found_in_a_file_that_is_not_all_python(tmp_path):
    page, space = tmp_path / "page.md", {}
    page.write_text("Some words, first.\ndef f(r):\n    return r + 1\nAnd more words.\n")
    exec(compile("\ndef f(r):\n    return r + 1\n", page, "exec"), space)
    assert identify(space["f"]) == identity("f = lambda r: r + 1")


def test_library_code_counts_by_name():
    found = [identify(f) for f in (len, float, math.sqrt, operator.neg, np.log, np.mean, str.lower)]
    assert found == [
        *("builtins.len", "builtins.float", "math.sqrt", "operator.neg"),
        *("ufunc.log", "numpy.mean", "builtins.str.lower"),
    ]
    assert identify(os.path.basename).endswith("path.basename")


def test_with_no_source_there_is_no_identity():
    hidden = eval("lambda r: r + 1")
    for function in (hidden, functools.partial(hidden), numba.njit(hidden), lambda r: -hidden(r)):
        assert identify(function) is None
    assert identify(np.poly1d([1, 2])) is None


SITES = frozenset({"north", "south", "east", ("west", 1)})


def sample(r, scale=2.5):
    return f"{math.floor(r.x * scale):>4}" if r.site in SITES else None


def test_the_text_is_fixed():
    """Snapshots hold a hash of this text, so a change to it refuses them all."""
    assert identify(sample) == (
        "function([arguments(args=[arg(arg='r'),arg(arg='scale')]),[Return(value=IfExp(body=Joine"
        "dStr(values=[FormattedValue(conversion=-1,format_spec=JoinedStr(values=['>4']),value=Cal"
        "l(args=[BinOp(left=Attribute(attr='x',value=Name(id='r')),op=Mult(),right=Name(id='scale"
        "'))],func=Attribute(attr='floor',value=<module(math)>)))]),orelse=None,test=Compare(comp"
        "arators=[<set('east','north','south',tuple('west',1))>],left=Attribute(attr='site',value"
        "=Name(id='r')),ops=[In()])))]],'scale':2.5)"
    )


def test_the_text_is_the_same_in_every_process():
    script = "from tests.tflo.fingerprint.test_callables import *; print(identify(sample))"
    assert processes.run(script, PYTHONHASHSEED=1) == [identify(sample)]
