"""Records of every kind, and the errors for those that lack a field or hold the wrong type."""

import dataclasses
from collections import OrderedDict, UserDict, defaultdict, namedtuple
from decimal import Decimal
from fractions import Fraction
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pyarrow as pa
import pydantic
import pytest

import tflo
from tests.frames import LIBRARIES, frame_of, make_frame
from tests.graphs import recent_sum, record, summing, ys
from tests.interfaces import keyed
from tflo import Absent

each_source = pytest.mark.parametrize("source", [list, iter])


@dataclasses.dataclass
class Reading:
    k: str
    ts: int
    x: float


@dataclasses.dataclass(frozen=True, slots=True)
class SlottedReading:
    k: str
    ts: int
    x: float


class Model(pydantic.BaseModel):
    k: str
    ts: int
    x: float | None


class Computed:
    def __init__(self, k, ts, x):
        self.k, self.ts, self.stored = k, ts, x

    @property
    def x(self):
        return self.stored


class Scaled(dict):
    def __getitem__(self, name):
        return 10 * super().__getitem__(name)


KINDS = {
    "dict": dict,
    "ordered-dict": OrderedDict,
    "user-dict": UserDict,
    "mapping-proxy": lambda **fields: MappingProxyType(fields),
    "dataclass": Reading,
    "slots": SlottedReading,
    "named-tuple": namedtuple("Sample", "x ts k"),
    "pydantic": Model,
    "namespace": SimpleNamespace,
    "property": Computed,
}


@each_source
@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_each_kind_of_record(kind, source):
    records = [kind(k="a", ts=1, x=1.5), kind(k="b", ts=2, x=None), kind(k="a", ts=3, x=2)]
    rows = keyed(source(records), recent_sum)
    expected = [("a", 1, 1.5), ("b", 2, Absent.Missing), ("a", 3, 3.5)]
    assert [(row.key, row.ts, row.value["y"]) for row in rows] == expected


@each_source
def test_kinds_may_be_mixed(source):
    records = [kind(k="a", ts=0, x=1) for kind in KINDS.values()]
    assert ys(keyed(source(records), recent_sum)) == list(range(1, len(KINDS) + 1))


@each_source
def test_a_dict_subclass_is_read_through_its_own_lookup(source):
    records = [Scaled(k=1, ts=0, x=1), defaultdict(int, k=10, ts=0)]
    assert ys(keyed(source(records), recent_sum)) == [10.0, 10.0]


@each_source
@pytest.mark.parametrize(
    "x",
    [1, True, np.True_, np.float32(1), np.float64(1), np.uint8(1), Decimal(1), Fraction(1)],
    ids=repr,
)
def test_each_kind_of_number(x, source):
    assert repr(ys(keyed(source([record(x=x)]), recent_sum))) == "[1.0]"


@each_source
def test_an_int_beyond_64_bits_is_a_number(source):
    assert ys(keyed(source([record(x=2**70)]), recent_sum)) == [2.0**70]


def test_callables_read_fields():
    build = summing(ts=lambda e: e.ts, x=lambda e: e.x * 2)
    rows = keyed([Reading("a", 1, 1.0), Reading("a", 2, 2.0)], build, key=lambda e: e.k)
    assert [(row.key, row.ts, row.value["y"]) for row in rows] == [("a", 1, 2.0), ("a", 2, 6.0)]


def test_records_are_not_changed():
    records = [record(), record(x=None)]
    assert ys(keyed(records, recent_sum)) == [1.0, Absent.Missing]
    assert records == [record(), record(x=None)]


@each_source
@pytest.mark.parametrize("kind", [dict, SimpleNamespace])
@pytest.mark.parametrize("name", ["k", "ts", "x"])
def test_a_missing_field_is_named_with_its_position(name, kind, source):
    records = [record() for _ in range(5003)]
    del records[5001][name]
    with pytest.raises(tflo.FieldError, match=f"'{name}'") as caught:
        list(keyed(source([kind(**fields) for fields in records]), recent_sum))
    assert caught.match(r"\b5,?001\b")


@each_source
@pytest.mark.parametrize("x", ["warm", "1.5", b"1.5", [1.0], 1j], ids=repr)
def test_a_value_that_is_no_number_is_named_with_its_position(x, source):
    with pytest.raises(tflo.FieldError, match="'x'") as caught:
        list(keyed(source([record()] * 37 + [record(x=x)]), recent_sum))
    assert caught.match(r"\b37\b")


@pytest.mark.parametrize("not_a_record", [None, 3, "text", ("a", 0, 1.0)], ids=repr)
def test_something_else_than_a_record_is_a_field_error(not_a_record):
    with pytest.raises(tflo.FieldError):
        tflo.compile(recent_sum, key="k").push(not_a_record)


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        ('{"x": 1}', "is a str.*json.loads"),
        ([{"x": 1}], "is a list.*one at a time"),
        (pa.table({"y": [1]}), "is a Table.*graph.run"),
    ],
)
def test_text_or_many_records_in_place_of_one_get_advice(given, advice):
    with pytest.raises(tflo.FieldError, match=advice):
        tflo.compile(recent_sum).push(given)


def test_a_number_that_is_still_text_gets_advice():
    with pytest.raises(tflo.FieldError, match="Convert it first"):
        tflo.compile(recent_sum).push(record(x="1.5"))


def test_positions_count_across_calls():
    graph = tflo.compile(recent_sum, key="k")
    graph.run(frame_of("polars", [record()] * 40))
    graph.push(record())
    with pytest.raises(tflo.FieldError, match=r"\b41\b"):
        graph.push(record(x="warm"))
    frame = {"k": np.array(["a"] * 3), "ts": np.zeros(3), "x": np.array([1, 2, "warm"], object)}
    with pytest.raises(tflo.FieldError, match=r"\b43\b"):
        graph.run(frame)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("name", ["k", "ts", "x"])
def test_a_missing_column_is_named(library, name):
    frame = frame_of(library, [record()], names=[n for n in ("k", "ts", "x") if n != name])
    with pytest.raises(tflo.FieldError, match=f"'{name}'"):
        tflo.compile(recent_sum, key="k").run(frame)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    "x",
    [pa.array(["1.5"]), pa.array([[1.5]]), pa.array([1], pa.timestamp("ms"))],
    ids=["text", "list", "time"],
)
def test_a_column_that_holds_no_numbers_is_named(library, x):
    with pytest.raises(tflo.FieldError, match="'x'"):
        tflo.compile(recent_sum, key="k").run(make_frame(library, k=["a"], ts=[0], x=x))
