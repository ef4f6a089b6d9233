"""Values come back from their bytes as they were, and all have a form in JSON."""

import dataclasses
import enum
import json
import sys
import types
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple
from uuid import UUID

import msgpack
import numpy as np
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tflo
from tflo.absent import Absent
from tflo.reactor.encoding import decode, encode
from tflo.reactor.errors import DeserializationError, SerializationError
from tflo.rows import Record, Row, Tick
from tflo.serialization import instances
from tflo.serialization.codec import encode_loosely
from tflo.serialization.json_writer import jsonable
from tflo_cep import Match, Pattern


class Side(enum.Enum):
    BUY = 1
    SELL = (2, object)


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Pair(NamedTuple):
    left: object
    right: object = 0


@dataclasses.dataclass(frozen=True, slots=True)
class Order:
    side: Side
    legs: object = ()


@dataclasses.dataclass
class Doubled:
    x: int

    def __post_init__(self):
        self.x *= 2
        self.half = self.x // 2


class Quote(pydantic.BaseModel, extra="allow"):
    price: float = pydantic.Field(alias="Price")


VALUES = [
    (1, [2, (3,)], ()),
    {(1, "a"): {2: None}, Order(Side.BUY): 1},
    [{1}, frozenset({(2, 3)}), deque([1, 2], 5)],
    [Counter("aab"), OrderedDict(b=1, a=2), defaultdict(list, a=[1]), defaultdict(None)],
    [2**70, -(2**70), "\ud800", b"\xc7\x00"],
    [datetime(2024, 5, 1, tzinfo=UTC), date(2024, 5, 1), timedelta(1), np.datetime64(5, "ns")],
    [Decimal("1.10"), UUID(int=7), Absent.Late, Side.SELL, Access.READ | Access.WRITE],
    [Row("a", 1, Pair(1.5, Absent.Late)), Tick(5), Record({"items": (1,)})],
    [Order(Side.BUY, [Order(Side.SELL)]), Doubled(2), Quote(Price=1.5, venue="x")],
    np.arange(6, dtype=np.int32).reshape(2, 3).T,
]


@pytest.mark.parametrize("value", VALUES, ids=range(len(VALUES)))
def test_a_value_keeps_its_types(value):
    assert repr(decode(encode(value))) == repr(value)
    json.dumps(jsonable(value), allow_nan=False, ensure_ascii=False).encode()


leaves = st.none() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()


@given(
    st.recursive(
        leaves,
        lambda inner: (
            st.lists(inner)
            | st.tuples(inner, inner)
            | st.builds(Pair, inner, inner)
            | st.dictionaries(leaves | st.tuples(leaves), inner)
        ),
        max_leaves=12,
    )
)
def test_any_nesting_comes_back(value):
    assert repr(decode(encode(value))) == repr(value)


def test_plain_data_is_plain_msgpack():
    event = {"symbol": "A", "price": 1.5, "sizes": [1, 2], "note": None}
    assert encode(event) == msgpack.packb(event)


def test_what_post_init_made_is_kept():
    assert vars(decode(encode(Doubled(2)))) == {"x": 4, "half": 2}


def test_what_is_not_too_deep_to_encode_can_be_decoded():
    for depth in (*range(505, 515), *range(1018, 1028)):
        try:
            data = encode(nested(depth))
        except SerializationError:
            continue
        decode(data)


def test_numpy_scalars_become_plain():
    assert repr(decode(encode([np.float64(1.5), np.int32(2), np.True_]))) == "[1.5, 2, True]"


def test_a_match_comes_back():
    def build(t):
        t.timestamp("ts", unit="s")
        return Pattern("p").when(t.prop("x") > 0, name="a").then(t.prop("x") < 0, name="b")

    graph = tflo.compile(build)
    graph.push({"ts": 1, "x": 1.0})
    (row,) = graph.push({"ts": 2, "x": -1.0})
    back = decode(encode(row))
    assert type(back.value) is Match
    assert back == row
    assert jsonable(row)["value"]["positions"] == {"a": [0], "b": [1]}


def define(monkeypatch, fields):
    module = types.ModuleType("a_notebook")
    module.Fill = dataclasses.make_dataclass("Fill", fields, frozen=True)
    module.Fill.__module__ = "a_notebook"
    monkeypatch.setitem(sys.modules, "a_notebook", module)
    return module.Fill


def test_the_latest_definition_wins_and_fills_in_defaults(monkeypatch):
    data = encode(define(monkeypatch, ["size", "dropped"])(3, 4))
    latest = define(monkeypatch, ["size", ("fee", float, 0.5)])
    assert decode(data) == latest(3, 0.5)


def test_a_class_that_is_gone_gives_a_record_and_is_not_imported(monkeypatch):
    data = encode({define(monkeypatch, ["size"])(3): 1})
    monkeypatch.delitem(sys.modules, "a_notebook")
    monkeypatch.setattr(instances, "_encoded", {})
    (key,) = decode(data)
    assert isinstance(key, Record)
    assert key.size == 3
    assert "a_notebook" not in sys.modules


def test_a_local_class_is_found():
    @dataclasses.dataclass
    class Local:
        x: int

    assert decode(encode(Local(1))) == Local(1)


def loop():
    items = [1]
    items += [items, items]
    return items


def nested(depth):
    value = ()
    for _ in range(depth):
        value = (value,)
    return value


UNFIT = {
    "object": lambda: {"a": object()},
    "loop": loop,
    "deep": lambda: nested(2000),
    "factory": lambda: defaultdict(lambda: 1),
}


@pytest.mark.parametrize("make", UNFIT.values(), ids=UNFIT)
def test_what_cannot_be_saved_is_refused_but_can_be_shown(make):
    with pytest.raises(SerializationError):
        encode(make())
    assert decode(encode([1])) == [1]
    assert decode(encode_loosely([make(), (1,)]))[1] == (1,)
    json.dumps(jsonable(make()))


def test_a_loose_encoding_replaces_only_the_parts_that_it_must():
    back = decode(encode_loosely({"order": Order(Side.BUY, [1, len])}))
    assert back == {"order": Order(Side.BUY, [1, repr(len)])}


@pytest.mark.parametrize(
    "data", [b"", b"\xc1", b"\x92\x01", b"\x01\x02", b"\x91\xc7\x00\x69", b"\xdd\x7f\xff\xff\xff"]
)
def test_damage_is_an_error(data):
    with pytest.raises(DeserializationError):
        decode(data)


def test_json_forms():
    value = {
        1: Row("a", date(2024, 5, 1), float("nan")),
        "b": [Absent.Late, Order(Side.BUY), np.float32(0.5), b"x", timedelta(minutes=1), {2}],
    }
    assert jsonable(value) == {
        "1": {"key": "a", "ts": "2024-05-01", "value": None},
        "b": ["Late", {"side": "BUY", "legs": []}, 0.5, "78", 60.0, [2]],
    }


def test_a_value_whose_repr_raises_can_be_shown():
    class Shy:
        def __repr__(self):
            raise RuntimeError

    assert "Shy" in jsonable(Shy())
    assert "Shy" in decode(encode_loosely(Shy()))
