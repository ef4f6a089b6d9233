"""Matches as the columns of a frame."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

import tflo
import tflo.pandas
import tflo.polars
from tests.frames import FRAME_TYPES, LIBRARIES, columns_of
from tests.tflo_cep.letters import a_then_b, found_in, frame_of, lettered, rows_of, spelled
from tflo_cep import Pattern

each_library = pytest.mark.parametrize("library", LIBRARIES)


def wide(letter):
    pattern = Pattern("p").when(letter == "a").not_next(letter == "z")
    pattern = pattern.then(letter == "b", name="b").times(2)
    return pattern.then(letter == "c", name="c").optional().within("10ms")


def result(library, outputs, records):
    graph = tflo.compile(lettered(outputs), key="k")
    frame = graph.run(frame_of(library, records), flush=True)
    assert isinstance(frame, FRAME_TYPES[library])
    return {
        name: [cell.tolist() if hasattr(cell, "tolist") else cell for cell in cells]
        for name, cells in columns_of(frame).items()
    }


WIDE = {
    "start": [0, 0],
    "end": [2, 3],
    "step_0": [[0], [0]],
    "b": [[1, 2], [1, 2]],
    "c": [[], [3]],
}


@each_library
def test_a_lone_pattern_has_a_list_for_each_positive_step(library):
    columns = result(library, wide, spelled("abbc"))
    assert list(columns.items()) == [("k", ["k", "k"]), ("ts", [2, 3]), *WIDE.items()]


@each_library
def test_a_named_output_prefixes_its_columns(library):
    columns = result(library, lambda letter: {"m": wide(letter)}, spelled("abbc"))
    assert columns == {"k": ["k", "k"], "ts": [2, 3]} | {f"m_{n}": v for n, v in WIDE.items()}


@each_library
@pytest.mark.parametrize("letters", ["", "ccc"])
def test_no_match_gives_the_columns_and_no_row(library, letters):
    assert result(library, wide, spelled(letters)) == {name: [] for name in ("k", "ts", *WIDE)}


@each_library
def test_a_row_with_no_match_has_nulls(library):
    columns = result(library, lambda letter: {"l": letter, "m": a_then_b(letter)}, spelled("aab"))
    assert columns["l"] == ["a", "a", "b", None]
    assert columns["m_end"] == [None, None, 2, 2]
    assert columns["m_b"] == [None, None, [2], [2]]


@each_library
def test_emit_gives_one_column(library):
    def notes(letter):
        return a_then_b(letter).emit(lambda m: m.first().note + m.last().note)

    columns = result(library, notes, spelled("abab", note="wxyz"))
    assert columns == {"k": ["k", "k"], "ts": [1, 3], "value": ["wx", "yz"]}


@pytest.mark.parametrize("library", ["polars", "pandas"])
def test_the_accessor(library):
    matches = frame_of(library, spelled("acb")).tflo(lettered(a_then_b), key="k")
    assert found_in(matches) == [("k", 2, 0, 2, {"a": [0], "b": [2]})]


def test_the_types_do_not_depend_on_whether_anything_matched():
    some, none = (frame_of("polars", spelled(s)).tflo(lettered(wide)) for s in ("abb", "ccc"))
    assert some.schema == none.schema
    assert some.schema["c"] == pl.List(pl.Int64)


@pytest.mark.parametrize("library", ["polars", "pandas", "arrow"])
def test_start_and_end_are_times_of_the_kind_that_came_in(library):
    def build(t):
        t.timestamp("ts")
        return a_then_b(t.field("letter"))

    times = [datetime(2026, 1, 1, tzinfo=UTC) + timedelta(milliseconds=n) for n in range(2)]
    records = spelled("ab", times)
    table = pl.DataFrame(records)
    frame = {"polars": table, "pandas": table.to_pandas(), "arrow": table.to_arrow()}[library]
    (match,) = (row.value for row in rows_of(build, records))
    assert [match.start, match.end] == times
    assert found_in(tflo.compile(build, key="k").run(frame)) == [
        ("k", times[1], *times, match.positions)
    ]
