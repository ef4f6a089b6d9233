"""Which records share state: every kind of key, from records and from frames."""

import math
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import tflo
from tests.frames import LIBRARIES, columns_of, make_frame
from tests.graphs import recent_sum, record, summing, ys
from tests.interfaces import INTERFACES, keyed
from tflo import Absent

DISTINCT = {
    "short": ["a", "b", "", "a ", "A", "a\0", "\0"],
    "every-length": ["k" * n for n in range(1, 40)],
    "long": ["p" * 300 + "a", "p" * 300 + "b", "a" + "p" * 300, "p" * 150 + "a" + "p" * 150],
    "non-ascii": ["\u00e9", "e\u0301", "温度", "🌡", "ÿ", "Ã©"],
    "int": [0, 1, -1, 2**32, 2**53, 2**53 + 1, 2**63 - 1, -(2**63)],
    "bytes": [b"", b"a", b"a\0", b"\xff\xfe", b"\xff" * 30],
}


def counts(keys, source=list):
    """How many records each record's key has had so far."""
    return ys(keyed(source([record(k) for k in keys]), recent_sum))


@pytest.mark.parametrize("keys", DISTINCT.values(), ids=DISTINCT)
@pytest.mark.parametrize("library", LIBRARIES)
def test_a_key_is_the_same_in_a_frame_and_in_a_record(keys, library):
    graph = tflo.compile(recent_sum, key="k")
    frame = make_frame(library, k=pa.array(keys), ts=[0] * len(keys), x=[1] * len(keys))
    assert columns_of(graph.run(frame))["y"] == [1.0] * len(keys)
    rows = [row for key in keys for row in graph.push(record(key))]
    assert [(row.key, row.value["y"]) for row in rows] == [(key, 2.0) for key in keys]
    result = columns_of(graph.run(frame))
    assert (result["k"], result["y"]) == (keys, [3.0] * len(keys))
    assert graph.stats.keys == len(keys)


@pytest.mark.parametrize("source", [list, iter])
@pytest.mark.parametrize(
    "keys",
    [
        ["7", b"7", ("7",), "007", 8, b"8", (8,), "008"],
        ["a", ord("a"), b"a", "", b"", 0],
        [("ab", "c"), ("a", "bc"), ("abc", ""), ("a", 1), ("a", "01"), (1, "a"), ("a", b"1")],
        [2**63, -(2**63), 2**64 - 1, -1],
    ],
    ids=["types", "same-bytes", "tuples", "unsigned"],
)
def test_keys_with_the_same_bytes_stay_apart(keys, source):
    assert counts(keys * 2, source) == [1.0] * len(keys) + [2.0] * len(keys)


@pytest.mark.parametrize("source", [list, iter])
def test_equal_keys_of_other_number_and_text_types_are_one_key(source):
    assert counts([7, 7.0, np.int32(7), np.uint64(7), np.float64(7)], source) == [1, 2, 3, 4, 5]
    assert counts(["a", np.str_("a")], source) == [1.0, 2.0]


@pytest.mark.parametrize("key", [1.5, math.inf, {"a"}, {"a": 1}, ("a", 1.5)], ids=repr)
def test_a_key_of_another_type_is_an_error(key):
    with pytest.raises(tflo.FieldError, match=r"'k'"):
        counts(["a", key])


def test_a_float_key_column_holds_whole_numbers_and_nulls():
    graph = tflo.compile(recent_sum, key="k")
    graph.push(record(7))
    frame = {"k": np.array([7.0, np.nan]), "ts": np.zeros(2, int), "x": np.ones(2)}
    assert columns_of(graph.run(frame))["y"] == [2.0, None]
    with pytest.raises(tflo.FieldError, match=r"'k'"):
        graph.run(frame | {"k": np.array([7.0, 7.5])})


@pytest.mark.parametrize("interface", INTERFACES)
def test_a_record_with_no_key_is_missing_and_cannot_be_late(interface):
    records = [record("a", 5), record(None, 99_000), record(None, 0), record("a", 6)]
    rows = INTERFACES[interface](recent_sum, records)
    assert ys(rows) == [1.0, Absent.Missing, Absent.Missing, 2.0]
    assert [key for key, _, _ in rows] == ["a", None, None, "a"]


def test_a_nan_key_is_no_key_and_takes_no_state():
    graph = tflo.compile(recent_sum, key="k")
    assert ys(graph.push(record(math.nan)) + graph.push(record(None))) == [Absent.Missing] * 2
    assert (graph.stats.records, graph.stats.keys) == (2, 0)


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_list_of_names_makes_tuple_keys(library):
    graph = tflo.compile(recent_sum, key=["site", "unit"])
    sites, units = ["a", "a", "b", "a", None], [1, 2, 1, 1, 1]
    frame = make_frame(library, site=sites, unit=units, ts=[0] * 5, x=[1] * 5)
    assert list(columns_of(graph.run(frame)).items()) == [
        ("site", sites),
        ("unit", units),
        ("ts", [0] * 5),
        ("y", [1.0, 1.0, 1.0, 2.0, None]),
    ]
    (row,) = graph.push({"site": "a", "unit": 1, "ts": 0, "x": 1})
    assert (row.key, row.value) == (("a", 1), {"y": 3.0})
    assert ys(graph.push({"site": None, "unit": 1, "ts": 0, "x": 1})) == [Absent.Missing]


def test_a_callable_computes_the_key_of_a_record():
    rows = list(keyed([record("a"), record("A")], recent_sum, key=lambda r: r["k"].upper()))
    assert [(row.key, row.value["y"]) for row in rows] == [("A", 1.0), ("A", 2.0)]


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(
    ("key", "ts", "expected"),
    [
        (lambda r: r["site"], lambda r: r["at"], (["a", "A"], [1, 2], [1.0, 1.0])),
        (lambda r: r.site, lambda r: r.at, (["a", "A"], [1, 2], [1.0, 1.0])),
        (lambda r: r["site"].upper(), lambda r: r["at"] * 2, (["A", "A"], [2, 4], [1.0, 2.0])),
    ],
    ids=["item", "attribute", "computed"],
)
def test_callables_give_the_columns_key_and_ts(library, key, ts, expected):
    frame = make_frame(library, site=["a", "A"], at=[1, 2], x=[1, 1])
    result = tflo.compile(summing(ts=ts), key=key).run(frame)
    assert columns_of(result) == dict(zip(["key", "ts", "y"], expected, strict=True))


@pytest.mark.parametrize("spell", [int, lambda n: n << 32, "sensor-{}".format, "{:040}".format])
def test_many_keys_keep_their_state_while_the_table_grows(spell):
    keys = [spell(n) for n in np.random.default_rng(0).integers(0, 50_000, 120_000).tolist()]
    seen, expected = Counter(), []
    for key in keys:
        seen[key] += 1
        expected.append(seen[key])
    graph = tflo.compile(recent_sum, key="k")
    frame = make_frame("polars", k=pa.array(keys), ts=[0] * len(keys), x=[1] * len(keys))
    found = graph.run(frame[:60_000])["y"].to_list()
    found += ys(row for key in keys[60_000:70_000] for row in graph.push(record(key)))
    found += graph.run(frame[70_000:])["y"].to_list()
    assert found == expected
    assert graph.stats.keys == len(seen)
