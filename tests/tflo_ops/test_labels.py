"""Labels: fields that are compared and passed on, never computed with."""

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tflo
from tests.frames import LIBRARIES, columns_of, make_frame
from tflo import Absent

MISSING = Absent.Missing


def comparing(one, other):
    def build(t):
        site = t.field("site")
        return {"site": site, "eq": site == one, "ne": site != one, "in": site.is_in([one, other])}

    return build


def expected_columns(labels, one, other, absent):
    def each(function):
        return [absent if label is None else function(label) for label in labels]

    return {
        "site": each(lambda label: label),
        "eq": each(lambda label: label == one),
        "ne": each(lambda label: label != one),
        "in": each(lambda label: label in (one, other)),
    }


LABELS = {
    "str": ["north", "süd", "", None, "north ", "north"],
    "int": [7, -1, 0, None, 2**53 + 1, 7],
    "large-int": [2**53 + 1, 5, 2**53, 2**53 + 1],
    "bool": [True, False, None, True],
}


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
@pytest.mark.parametrize("source", [list, iter])
def test_labels_in_records(labels, source):
    records = source([{"site": label} for label in labels])
    outs = list(tflo.stream(records).tflo(comparing(*labels[:2])))
    found = {name: [out[name] for out in outs] for name in outs[0]}
    assert repr(found) == repr(expected_columns(labels, *labels[:2], MISSING))


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
@pytest.mark.parametrize("library", LIBRARIES)
def test_labels_in_frames(labels, library):
    if library in ("pandas", "numpy") and not isinstance(labels[0], str):
        labels = [label for label in labels if label is not None]
    result = tflo.compile(comparing(*labels[:2])).run(make_frame(library, site=labels))
    assert columns_of(result) == expected_columns(labels, *labels[:2], None)


@pytest.mark.parametrize(
    "frame",
    [
        lambda labels: pl.DataFrame({"site": pl.Series(labels, dtype=pl.Categorical)}),
        lambda labels: pd.DataFrame({"site": pd.Categorical(labels)}),
        lambda labels: pa.table({"site": pa.array(labels).dictionary_encode()}),
    ],
    ids=["polars", "pandas", "arrow"],
)
def test_categorical_labels_compare_by_value_in_every_call(frame):
    graph = tflo.compile(comparing("a", "b"))
    for labels in (["a", "b", None, "c"], ["c", "z", "b"]):
        assert columns_of(graph.run(frame(labels))) == expected_columns(labels, "a", "b", None)


def test_text_does_not_equal_the_number_that_it_would_parse_as():
    outs = tflo.stream([{"site": "07"}, {"site": 7}]).tflo(comparing(7, 8))
    assert [out["eq"] for out in outs] == [False, True]


def test_two_labels_compare_with_each_other():
    records = [{"a": "x", "b": "x"}, {"a": "x", "b": "y"}, {"a": "y", "b": None}]
    outs = tflo.stream(records).tflo(lambda t: t.field("a") == t.field("b"))
    assert list(outs) == [True, False, MISSING]


def test_a_label_selects_the_samples_of_a_window():
    def refunds(t):
        t.timestamp("ts", unit="m")
        return t.prop("amount").sum("1h", where=t.field("kind") == "refund")

    rows = [(0, "sale", 9), (1, "refund", 2), (2, None, 9), (3, "refund", 3), (62, "sale", 9)]
    records = [{"ts": ts, "kind": kind, "amount": amount} for ts, kind, amount in rows]
    assert list(tflo.stream(records).tflo(refunds)) == [0.0, 2.0, 2.0, 5.0, 3.0]


@pytest.mark.parametrize("label", [1.5, ["a"], {"a": 1}])
def test_a_label_of_another_type_is_an_error(label):
    with pytest.raises(tflo.FieldError, match="site"):
        tflo.compile(comparing("a", "b")).push({"site": label})


def test_a_label_has_no_arithmetic():
    with pytest.raises(TypeError):
        tflo.compile(lambda t: t.field("site") + 1)
