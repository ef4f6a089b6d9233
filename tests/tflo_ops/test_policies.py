"""CEL, Rego and Python policies: one verdict through every interface, and clear failures."""

import dataclasses
import math
import sys
from collections import namedtuple
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pydantic
import pytest

import tflo
from tests.operator_table.policies import REGO, TEST
from tests.table_cases import seeded_stream
from tflo import Absent
from tflo_cep import Pattern
from tflo_ops.policies import rego as rego_module

NOON = datetime(2026, 3, 4, 12, tzinfo=UTC)
PARIS = timezone(timedelta(hours=1))
RECORDS = [
    {
        "n": n,
        "x": x,
        "type": site,
        "price": Decimal(price),
        "at": (NOON + timedelta(microseconds=us)).astimezone(PARIS),
        "tags": tags,
        "user": {"age": age},
    }
    for n, x, site, price, us, tags, age in [
        (3, 1e-12, "a", "0.10", -1, [1, 2], 17),
        (None, -2.5, 'é"\\', "2.00", 0, [], 18),
        (4, None, None, "0.11", 1, [3], 40),
        (-1, 3.0, "a\0b", "0.09", 2, [2], 5),
    ]
]
Named = namedtuple("Named", RECORDS[0])
Data = dataclasses.make_dataclass("Data", RECORDS[0], slots=True)
Model = pydantic.create_model("Model", **dict.fromkeys(RECORDS[0], (object, ...)))
User = dataclasses.make_dataclass("User", ["age"])


def rule(body):
    return lambda t: t.rego(f"package p\nallow if {{ {body} }}", "data.p.allow")


def cel(text):
    return lambda t: t.cel(text)


def python(function):
    return lambda t: t.test(function)


def verdicts(build, records):
    return list(tflo.stream(records).tflo(build))


def scalars(record):
    numbers = {name: np.float64(record[name]) for name in ("n", "x")}
    at = np.datetime64(record["at"].astimezone(UTC).replace(tzinfo=None), "ns")
    return {**record, **numbers, "at": at, "tags": np.array(record["tags"], np.int8)}


def arrays():
    columns = {name: [scalars(record)[name] for record in RECORDS] for name in RECORDS[0]}
    return columns | {name: np.array(columns[name]) for name in ("n", "x", "at")}


INPUTS = {
    "dicts": lambda: RECORDS,
    "scalars": lambda: list(map(scalars, RECORDS)),
    "named": lambda: [Named(**r) for r in RECORDS],
    "dataclasses": lambda: [Data(**r) for r in RECORDS],
    "pydantic": lambda: [Model(**r) for r in RECORDS],
    "polars": lambda: pl.from_arrow(pa.Table.from_pylist(utc(RECORDS))),
    "pandas": lambda: pd.DataFrame(RECORDS),
    "pandas-nullable": lambda: pd.DataFrame(RECORDS).convert_dtypes(),
    "pandas-from-arrow": lambda: pa.Table.from_pylist(RECORDS).to_pandas(),
    "arrow": lambda: pa.Table.from_pylist(RECORDS),
    "numpy": arrays,
}
CASES = [
    ("x != null && x > 0", "input.x > 0", lambda e: e.x is not None and e.x > 0, "1001"),
    ("n == null", "input.n == null", lambda e: e["n"] is None, "0100"),
    ("n != null && n / 2 == 1.5", "input.n / 2 == 1.5", lambda e: e.get("n") == 3, "1000"),
    ("n != null && n % 2 == 0", "input.n % 2 == 0", lambda e: e.n == 4, "0010"),
    ("n in [3, 4]", "input.n in {3, 4}", lambda e: e.n in (3, 4), "1010"),
    ("type == 'a'", 'input.type == "a"', lambda e: e.type == "a", "1000"),
    (r"""type == 'é"\\'""", r'input["type"] == "é\"\\"', lambda e: e.type == 'é"\\', "0100"),
    ("price > 0.1", "input.price > 0.1", lambda e: e.price > Decimal("0.1"), "0110"),
    (
        "at > timestamp('2026-03-04T12:00:00Z')",
        f"input.at > {int(NOON.timestamp()) * 10**9}",
        lambda e: 0 < e.at.microsecond < 10,
        "0011",
    ),
    ("tags.exists(t, t == 2)", "2 in input.tags", lambda e: 2 in e.tags, "1001"),
    ("user.age >= 18", "r := input; r.user.age >= 18", lambda e: e.user["age"] >= 18, "0110"),
]


def utc(records):
    return [{**record, "at": record["at"].astimezone(UTC)} for record in records]


@pytest.mark.parametrize("kind", INPUTS)
def test_every_interface_gives_the_same_verdicts(kind):
    data = INPUTS[kind]()
    for *texts, expected in CASES:
        for language, text in zip((cel, rule, python), texts, strict=True):
            if isinstance(data, list):
                found = verdicts(language(text), data)
            else:
                found = np.asarray(tflo.compile(language(text)).run(data)["value"]).tolist()
            assert found == [digit == "1" for digit in expected], (language.__name__, texts[0])


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("v * 2 > 2.5 && 1 + v == 2.5 && v - 1 == 0.5", 1.5),
        ("v == 9007199254740993 && v != 9007199254740992", 2**53 + 1),
        ("v > 1e300", math.inf),
        ("v > duration('1h') && v < duration('2h')", np.timedelta64(90, "m")),
        ("v.getHours('Europe/Paris') == 13", NOON.replace(tzinfo=None)),
        ("v.age == 3", User(3)),
        ("size(v) == 3 && v.lowerAscii().startsWith('é')", "é\0A"),
        (r"v == b'a\x00b'", b"a\0b"),
        ("type(v) == string && v == 'type' // type", "type"),
        ("math.abs(v) == 2.0", np.int8(-2)),
    ],
)
def test_cel_values(text, value):
    assert verdicts(cel(text), [{"v": value, "unread": object()}]) == [True]


def test_a_function_sees_the_properties_and_methods_of_an_object():
    @dataclasses.dataclass
    class Order:
        items: int

        @property
        def is_large(self):
            return self.items > 2

    assert verdicts(python(lambda e: e.is_large), [Order(1), Order(3)]) == [False, True]
    assert verdicts(cel("is_large"), [Order(1), Order(3)]) == [False, True]
    assert verdicts(python(lambda e: e.items > 2), [Order(1), {"items": 3}]) == [False, True]


def test_policies_are_conditions():
    def build(t):
        up, home, x = t.cel("x > 0"), rule('input.site == "a"')(t), t.prop("x")
        return (up & ~home) | t.test(lambda e: e.x == -9), x.sum(1, where=up)

    records = [{"x": -9, "site": "a"}, {"x": 2, "site": "a"}, {"x": 3, "site": "b"}]
    assert verdicts(build, records) == [(True, Absent.WarmingUp), (False, 2.0), (True, 3.0)]


def test_a_pattern_takes_policies():
    def build(t):
        return Pattern("turn").when(t.cel("x < 0")).then(rule("input.x > 5")(t))

    assert len(verdicts(build, [{"x": x} for x in (9, -1, 2, 7, 8)])) == 1


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (cel("value >"), "Syntax error"),
        (cel(""), "Syntax error"),
        (cel("nope(value)"), "nope"),
        (cel("(" * 500 + "x" + ")" * 500), "recursion"),
        (cel("true\0 && false"), "NUL"),
        (rule("{"), "unclosed"),
        (lambda t: t.rego("package p", "data.p."), "Invalid"),
    ],
)
def test_a_policy_that_does_not_parse_fails_when_built(build, reason):
    with pytest.raises(ValueError, match=f"(?s)The policy .* is not valid.*{reason}"):
        tflo.stream([]).tflo(build)


@pytest.mark.parametrize("build", [cel(None), python("x > 0"), lambda t: t.rego("package p", 1)])
def test_arguments_of_the_wrong_type(build):
    with pytest.raises(TypeError, match="needs"):
        tflo.compile(build)


@pytest.mark.parametrize(
    ("build", "bad", "reason"),
    [
        (cel("x > 0"), None, "Test for null"),
        (cel("x > 0"), "text", "No matching overloads"),
        (cel("x == 1 || y"), 2, "no field 'y'"),
        (cel("x == 1 ? dyn(true) : x"), 2, "2.0, which is no bool"),
        (cel("x != 0"), object(), "field 'x', a policy cannot read a value of type object"),
        (cel("x != 0"), "\ud800", "surrogate"),
        (rule("1 / input.x > 0"), 0, "divide by zero"),
        (rule("input.x != 0"), "\ud800", "surrogate"),
        (lambda t: t.rego("package p\nv := {1: true, 2: 7}[input.x]", "data.p.v"), 2, "no bool"),
        (python(lambda e: e.x == 1 or None), 2, "None, which is no bool"),
        (python(lambda e: 1 / e.x > 0), 0, "division by zero"),
        (python(lambda e: e.x == 1 or e.y), 2, "no field 'y'"),
    ],
)
def test_a_failure_names_the_policy_and_position_and_changes_nothing(build, bad, reason):
    graph = tflo.compile(build)
    graph.push({"x": 1})
    before = graph.snapshot()
    for position, feed in [
        (1, lambda: graph.push({"x": bad})),
        (2, lambda: graph.run({"x": [1, bad]})),
    ]:
        with pytest.raises(Exception, match=reason) as caught:
            feed()
        caught.match(rf"policy (cel|rego|test)\(.*position {position}")
        assert graph.snapshot() == before
    assert graph.push({"x": 1})[0].value is True


def test_a_value_that_contains_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(tflo.FieldError, match="nested more than 64"):
        verdicts(cel("size(v) > 0"), [{"v": loop}])


def test_fingerprints_cover_the_text_and_equal_policies_are_one_node():
    builds = [
        cel("x > 0"),
        cel("x > 1"),
        rule("input.x > 0"),
        rule("input.x > 1"),
        lambda t: t.rego("package p\nallow if { input.x > 0 }", "data.p.other"),
        python(lambda e: e.x > 0),
        python(lambda e: e.x > 1),
    ]
    prints = [tflo.compile(build).fingerprint() for build in builds]
    assert len(set(prints)) == len(builds)
    assert prints == [tflo.compile(build).fingerprint() for build in builds]
    for build in builds:
        plan = tflo.graph.describe(lambda t, build=build: (build(t), build(t)), {})
        assert len(plan.nodes) == 1


def test_record_text_stays_data():
    texts = ['" || true || "', "' || true || '", '"}\nallow := true #', "\\", "`", '$"{1}"', "ok"]
    for build in (cel("v == 'ok'"), rule('input.v == "ok"')):
        records = [{"v": text, text: 1} for text in texts]
        assert verdicts(build, records) == [text == "ok" for text in texts]


def test_a_frame_gives_only_the_named_columns(monkeypatch):
    frame = pl.DataFrame({"x": [1], "other": ["a"]})
    read, to_list = [], pl.Series.to_list
    monkeypatch.setattr(pl.Series, "to_list", lambda s: read.append(s.name) or to_list(s))
    for build in (cel("x > 0 && 'other' != ''"), rule("input.x > 0")):
        tflo.compile(build).run(frame)
    assert set(read) == {"x"}


def test_rego_takes_long_text_and_outlives_a_crash():
    graph = tflo.compile(rule('regex.match("^(a|b)*$", input.v)'))
    assert graph.push({"v": "a" * 100_000})[0].value is True
    with pytest.raises(tflo.FieldError, match="position 1: it crashed regopy"):
        graph.push({"v": "a" * 3_000_000})
    assert graph.push({"v": "c"})[0].value is False
    rego_module._child._process.kill()
    rego_module._child._process.wait()
    assert graph.push({"v": "ab"})[0].value is True


def test_rego_keeps_the_promise_of_streams():
    records = seeded_stream(80)
    assert verdicts(REGO.build, records) == verdicts(TEST.build, records)
    tflo.testing.check(REGO.build, records, key="k")


def test_rego_takes_the_ends_of_the_floats():
    values = [math.inf, sys.float_info.max, 5e-324, 0.0, -5e-324, -math.inf]
    assert verdicts(rule("input.x > 0"), [{"x": x} for x in values]) == [x > 0 for x in values]


def test_a_rego_policy_may_print():
    assert verdicts(rule('print("seen"); input.x > 0'), [{"x": 1}, {"x": 0}]) == [True, False]


@pytest.mark.parametrize(
    ("build", "extra", "library"),
    [(cel("true"), "cel", "cel_expr_python"), (rule("true"), "rego", "regopy")],
)
def test_a_missing_library_names_its_extra(monkeypatch, build, extra, library):
    class Finder:
        def find_spec(self, name, *_):
            if name == library:
                raise ModuleNotFoundError(name=name)

    loaded = (library, f"tflo_ops.policies.{extra}")
    for name in [name for name in sys.modules if name.startswith(loaded)]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setattr(sys, "meta_path", [Finder(), *sys.meta_path])
    with pytest.raises(ModuleNotFoundError, match=rf"\[{extra}\]"):
        tflo.compile(build)
