"""Rows and result frames give a model the same floats."""

import numpy as np
import pytest

import tflo
from tests.frames import LIBRARIES, frame_of

RECORDS = [{"k": "a", "ts": n, "x": x, "c": 0.0} for n, x in enumerate([1.0, None, 5.0, 0.5])]
EXPECTED = [[np.nan, 0, np.nan], [np.nan] * 3, [6, 1, 5], [5.5, 0, 0.5]]


def build(t):
    x = t.prop("x")
    return {"z": x.sum(2), "large": x > 2, "a": x.at(x.cross(2))}


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_frame_gives_the_outputs_in_order(library):
    graph = tflo.compile(build, key="k")
    matrix = graph.matrix(graph.run(frame_of(library, RECORDS), keep=True, reasons=True))
    assert graph.features == ["z", "large", "a"]
    np.testing.assert_array_equal(matrix, np.array(EXPECTED), strict=True)


def test_rows_give_the_same():
    graph = tflo.compile(build, key="k")
    rows = [row for record in RECORDS for row in graph.push(record)]
    np.testing.assert_array_equal([row.vector() for row in rows], np.array(EXPECTED), strict=True)
    np.testing.assert_array_equal(graph.matrix(rows), EXPECTED)
    np.testing.assert_array_equal(graph.matrix(rows[2]), EXPECTED[2:3])
    assert graph.matrix([]).shape == (0, 3)
    with pytest.raises(ValueError, match="of another graph"):
        graph.matrix([tflo.Row("a", 0, {"a": 1.0, "large": True, "z": 2.0})])
    with pytest.raises(tflo.FieldError, match="no column for the output 'z'"):
        graph.matrix(frame_of("polars", RECORDS))


def test_a_lone_output_and_a_tuple_are_vectors_too():
    assert tflo.Row(None, None, True).vector().tolist() == [1.0]
    assert tflo.Row(None, None, (2.0, False)).vector().tolist() == [2.0, 0.0]


@pytest.mark.parametrize("output", [7, "7", tflo.Cross.Rising])
def test_a_label_or_an_enum_is_no_feature(output):
    with pytest.raises(TypeError, match="Only numbers and conditions"):
        tflo.Row(None, None, {"out": output}).vector()


def test_a_graph_names_the_output_that_is_no_feature():
    with pytest.raises(TypeError, match="output 'shop' is a label"):
        tflo.compile(lambda t: {"shop": t.field("k")}).matrix([])
