"""Text from CSV meets the ints and bools of a graph, its functions and its state."""

import sys
from datetime import datetime
from pathlib import Path

import pytest

import tflo as library
from tests.tflo.files.conftest import SUM


def job(expression):
    return f"import tflo_cep\ndef build(t):\n    return {expression}\n"


def test_labels_stay_text(run):
    assert run("n\n007\n7\n", job=job('t.field("n")')).column("value") == ["007", "7"]
    assert run("n\n007\n7\n", job=job('t.field("n") == "7"')).column("value") == ["false", "true"]


def test_a_label_takes_the_type_that_it_is_compared_with(run):
    assert run("n\n3\n4\n", job=job('t.field("n") == 3')).column("value") == ["true", "false"]
    assert "line 3: the field 'n' has '03'" in run("n\n3\n03\n").failure
    flags = run("n\nTRUE\nfalse\n", job=job('t.field("n") == True'))
    assert flags.column("value") == ["true", "false"]
    assert "CSV are text" in run("n\n3\n", job=job('t.field("n").is_in([3, "a"])')).failure


@pytest.mark.parametrize(
    "steps", ["when(n == 3).then(n == 4)", "when(True).next(tflo_cep.prior(n) == 3)"]
)
def test_so_does_one_in_a_pattern(run, steps):
    text = job(f'(lambda n: tflo_cep.Pattern("p").{steps})(t.field("n"))')
    assert len(run("n\n1\n3\n4\n", job=text).rows) == 1


def test_json_keys_of_two_types_are_not_merged(run):
    lines = [f'{{"sensor": {key}, "ts": "2026-03-03", "value": 1}}' for key in ("7", '"7"')]
    assert "line 2" in run("\n".join(lines), name="in.jsonl").failure


def test_csv_goes_on_from_a_backfill_with_int_keys(run):
    scope = {}
    exec(SUM, scope)
    graph = library.compile(scope["build"], key="sensor")
    graph.push({"sensor": 7, "ts": datetime(2026, 3, 3), "value": 10})
    graph.save("state", cursor={"offset": 5})
    assert run("sensor,ts,value\n7,2026-03-04,1\n", "--state", "state").column("total") == ["11.0"]
    assert graph.load("state") == {"offset": 5}
    assert graph.push({"sensor": 7, "ts": datetime(2026, 3, 4), "value": 1})[0].value["total"] == 12
    message = run("sensor,ts,value\n007,2026-03-04,1\n", "--state", "state").failure
    assert "the state's keys are int" in message


@pytest.mark.usefixtures("small_batches")
def test_functions_get_types_that_fit_the_whole_column(run):
    content = "Price,qty,code,paid\n1,2,7,true\n2,2,8,true\n2.5,2,007,false\n"
    text = job('t.field(lambda e: f"{e.price * e.qty!r} {e.code!r} {e.paid!r}")')
    expected = ["2.0 '7' True", "4.0 '8' True", "5.0 '007' False"]
    assert run(content, job=text).column("value") == expected


def test_a_function_that_takes_digits_for_text_is_not_silently_false(run):
    content = "zip,n\n10001,1\n10002,1\n"
    assert "--text zip" in run(content, job=job('t.test(lambda e: e.zip == "10001")')).failure
    assert run(content, "--text", "zip").column("value") == ["true", "false"]
    assert run(content, "--number", "zip").column("value") == ["false", "false"]


RULES = """
import operator

CITY = {"10001", "10003"}
price_of = operator.itemgetter("unit price")


class Rule:
    def __call__(self, e):
        return e.get("zip") in CITY


def in_city(e):
    code = e.zip
    return code in CITY
"""


@pytest.mark.parametrize(
    "condition",
    [
        "t.test(rules.in_city)",
        "t.test(rules.Rule())",
        "t.test(lambda e: rules.in_city(e))",
        "t.cel(\"zip == '10001'\")",
        """t.rego('package p\\ndefault ok := false\\nok if input.zip == "10001"', "data.p.ok")""",
    ],
)
def test_text_is_noticed_wherever_the_comparison_is_written(run, monkeypatch, condition):
    monkeypatch.delitem(sys.modules, "rules", raising=False)
    Path("rules.py").write_text(RULES)
    content = "ZIP,n\n10001,1\n10002,1\n"
    assert "--text zip" in run(content, job="import rules\n" + job(condition)).failure
    assert run(content, "--text", "zip").column("value") == ["true", "false"]


def test_a_function_finds_a_column_under_its_own_spelling(run, monkeypatch):
    monkeypatch.delitem(sys.modules, "rules", raising=False)
    Path("rules.py").write_text(RULES)
    text = job("t.prop(lambda e: rules.price_of(e) * e.get('qty', 0) + e.Qty)  # Unit_Price, '3'")
    assert run("Unit_Price,QTY\n3,2\n", job="import rules\n" + text).column("value") == ["8.0"]


def test_so_does_an_installed_job_and_a_submodule_of_its_package(tflo):
    package = Path("site-packages/shop")
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "rules.py").write_text("def double(e):\n    return 2 * e.get('qty', 0)")
    build = job("t.prop(lambda e: shop.rules.double(e))")
    (package / "graph.py").write_text(f"import shop.rules\n{build}")
    Path("job.py").write_text("from shop.graph import build")
    sys.path.append(str(package.parent.resolve()))
    assert tflo("run", "job.py", stdin=b"QTY\n3\n").column("value") == ["6.0"]


def test_a_patterns_functions_do_so_too(run):
    text = job('tflo_cep.Pattern("p").when(lambda e: e.n > 1).emit(lambda m: m.first().who)')
    assert run("N,Who\n1,a\n2,b\n", job=text).column("value") == ["b"]


def test_bools_are_text_only_for_a_function_that_compares_them_with_text(run):
    content, both = "paid\ntrue\nfalse\n", ["true", "false"]
    assert run(content, job=job('t.test(lambda e: e.paid == "true")')).column("value") == both
    text = job('t.field(lambda e: "true" if e.paid else "false")')
    assert "--number paid" in run(content, job=text).failure
    assert run(content, "--number", "paid").column("value") == both


def test_a_policy_reads_numbers(run):
    result = run("amount,site\n20,a\n5,a\n", job=job("t.cel(\"amount > 10 && site == 'a'\")"))
    assert result.column("value") == ["true", "false"]


@pytest.mark.parametrize("options", [(), ("--sort",)])
def test_functions_get_json_as_it_is(run, options):
    text = 'def build(t):\n    t.timestamp("ts")\n    return t.field(lambda e: repr(e.x))'
    lines = '{"ts": 1, "x": {"a": [1]}}\n{"ts": 2, "x": "7"}\n{"ts": 3, "x": 7}\n'
    assert run(lines, *options, name="in.jsonl", job=text).column("value") == [
        "{'a': [1]}",
        "'7'",
        "7",
    ]


def test_a_function_that_fails_names_the_line(run):
    message = run("a,b\n1,1\n1,0\n", job=job("t.prop(lambda e: e.a / e.b)")).failure
    assert "in.csv, line 3: ZeroDivisionError" in message


def test_a_cell_that_looks_like_a_position_does_not_move_the_line(run):
    content = "sensor,ts,value\n" + "".join(f"x at position 0,2026-03-0{n},1\n" for n in (2, 3, 1))
    message = run(content).failure
    assert message.startswith("error: in.csv, line 4: sensor 'x at position 0' went back")
    assert "position 2" not in message
    text = job('t.prop(lambda e: float(e.sensor) if e.ts > "2026-03-02" else 0)')
    assert "in.csv, line 3: ValueError" in run(content, job=text).failure


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("in.csv", "x\n1.5\n9007199254740993\n"),
        ("in.csv", 'x\n1.5\n"9,007,199,254,740,993"\n'),
        ("in.jsonl", '\n{"x": 1.5}\n{"x": 9007199254740993}'),
        ("in.jsonl", '\n{"x": 1}\n{"x": 9007199254740993}'),
    ],
)
def test_a_whole_number_is_not_rounded_unless_the_job_allows_it(run, name, content):
    message = run(content, name=name, job=job('t.prop("x")')).failure
    assert "line 3" in message
    assert "round=True" in message
    assert run(content, name=name, job=job('t.prop("x", round=True)')).status == 0
    assert run(content.replace("993", "992"), name=name, job=job('t.prop("x")')).status == 0
