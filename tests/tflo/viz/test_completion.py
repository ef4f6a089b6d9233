"""An editor completes every expression, and has help for each name."""

from pathlib import Path

import jedi
import pytest

import tflo
import tflo_cep
from tflo_ops import finance

START = """
import tflo, tflo_cep
from tflo_cep import Pattern, prior
from tflo_ops import finance
t = tflo.Builder()
x = t.prop("x")
"""
CASES = {
    "tflo": "compile plot stream Absent Graph Expr OutOfOrderPolicy testing",
    "t": "prop field timestamp cel",
    't.prop("x")': "mean sma zscore session_tumbling",
    'x.mean("1m").ema(3).fill(0)': "cross",
    "(x * 2 - x.lag(1))": "mean",
    'x.tumbling("1m")': "mean quantile",
    'x.session_tumbling("1m").mean()': "ema",
    "x.deviation_band(5).upper": "cross",
    "x.cross(1)": "get",
    "x.pipe(finance.rsi)": "mean",
    "finance": "rsi macd bbands",
    "finance.rsi(x)": "cross",
    "finance.macd(x).macd": "cross",
    "prior(x)": "abs",
    "tflo_cep": "Pattern funnel matched_rows",
    'Pattern("p").when(x > 1).then(x < 0).times(2)': "within not_then emit",
    "tflo.compile(lambda t: x)": "run push stats snapshot",
    "tflo.stream([])": "tflo tflo_keyed through match_pattern",
}


@pytest.fixture(scope="module")
def project():
    return jedi.Project(Path(tflo.__file__).parent.parent)


@pytest.mark.parametrize("code", CASES)
def test_an_editor_completes_and_explains(code, project):
    script = jedi.Script(
        f"{START}{code}.", project=project, environment=jedi.InterpreterEnvironment()
    )
    found = {completion.name: completion for completion in script.complete()}
    for name in CASES[code].split():
        assert found[name].docstring(raw=True, fast=False), name


@pytest.mark.parametrize("code", ["2 / x", "-x", "abs(x)", "~(1 < x)", 't.field("a") == "b"'])
def test_a_notebook_completes_the_result_of_any_operator(code):
    namespace = {}
    exec(f"{START}y = {code}", namespace)
    found = {c.name: c for c in jedi.Interpreter("y.lag(1).", [namespace]).complete()}
    assert "moving average" in found["ema"].docstring()


def test_a_notebook_completes_lazy_names():
    found = {c.name: c for c in jedi.Interpreter("tflo.", [{"tflo": tflo}]).complete()}
    assert set(tflo.__all__) <= set(found)
    assert "Chart a result" in found["plot"].docstring()


def test_type_checkers_know_what_each_operator_gives():
    """Jedi never asks a class what its comparisons or signs give, but mypy and Pyright do."""
    names = "lt le gt ge eq ne neg abs invert and or radd rsub rmul rtruediv rpow"
    for name in names.split():
        assert getattr(tflo.Expr, f"__{name}__").__annotations__["return"] == "Expr"


def test_every_public_name_has_help():
    owners = [
        tflo.Expr,
        tflo.ClosingWindow,
        tflo.Builder,
        tflo.Graph,
        tflo.Stream,
        tflo_cep.Pattern,
    ]
    members = [(o, n) for o in owners for n, v in vars(o).items() if callable(v) and n[0] != "_"]
    members += [(module, name) for module in (tflo, tflo_cep, finance) for name in module.__all__]
    assert [name for owner, name in members if not getattr(owner, name).__doc__] == []
