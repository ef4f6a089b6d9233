"""A plot marks on its lines the records that `matched_rows` gives."""

import numpy as np
import polars as pl
import pytest

import tflo
from tests.tflo.viz.test_plots import LIBRARIES, cells, drawn
from tflo_cep import Pattern, matched_rows, recognize, rows

RANDOM = np.random.default_rng(5)
FRAME = pl.DataFrame(
    {
        "k": RANDOM.choice(["a", "b"], 200),
        "ts": RANDOM.integers(1, 4, 200).cumsum(),
        "x": RANDOM.normal(size=200),
    }
)
TIED = FRAME.with_columns(pl.col("ts") // 6)


def v_shape(t):
    t.timestamp("ts", unit="s")
    x = t.prop("x")
    define = {"flat": x > 2, "down": x < x.prev(), "up": x > x.prev()}
    return recognize("top flat? down+ up+", define, {"low": rows().min(x)}, within="20s")


def jump(t):
    t.timestamp("ts", unit="s")
    x = t.prop("x")
    return Pattern("jump").when(x < -1, name="low").then(x > 1, name="high").within("30s")


def with_v(t):
    return {"x": t.prop("x"), "p": v_shape(t), "quiet": t.prop("x").silence("7s")}


def with_jump(t):
    return {"x": t.prop("x"), "p": jump(t), "quiet": t.prop("x").silence("7s")}


def run(build, frame, **options):
    return tflo.compile(build, key="k", **options).run(frame, flush=True)


def marks(result, *arguments, **options):
    panels, notes = drawn(result, *arguments, **options)
    assert "not marked" not in notes
    return set(cells(panels["x"][2], "key", "time", "value", "step"))


def taken(result, frame):
    records = set(matched_rows(result, frame).select("k", "ts", "x", "step").rows())
    assert len(records) > 5
    return records


@pytest.mark.parametrize("library", [*LIBRARIES, "rows"])
@pytest.mark.parametrize("frame", [FRAME, TIED], ids=["distinct", "tied"])
@pytest.mark.parametrize("build", [with_v, with_jump])
def test_steps_are_marked_among_the_rows_of_timers(build, frame, library):
    if library == "rows":
        graph = tflo.compile(build, key="k")
        result = [*tflo.stream(frame.to_dicts()).through(graph), *graph.flush()]
    else:
        result = run(build, LIBRARIES[library](frame.to_dict(as_series=False)))
    assert marks(result) == taken(run(build, frame), frame)


@pytest.mark.parametrize("library", [*LIBRARIES, "matches"])
def test_matches_are_marked_on_their_input(library):
    frame = LIBRARIES.get(library, pl.DataFrame)(
        TIED.select("x", "ts", "k").to_dict(as_series=False)
    )
    expected = taken(run(v_shape, TIED), TIED)
    if library == "matches":
        graph = tflo.compile(v_shape, key="k")
        result = [
            row.value for row in (*tflo.stream(TIED.to_dicts()).through(graph), *graph.flush())
        ]
        assert marks(result, frame=frame, key="k") == expected
        return
    result = run(v_shape, frame)
    assert marks(result, frame=frame) == marks(result, "x", frame=frame) == expected
    panels, _ = drawn(result, frame=frame)
    assert {name: len(layers) for name, layers in panels.items()} == {"x": 3, "match": 1, "low": 2}
    assert len(panels["x"][0]) == len(TIED)


def test_a_filtered_and_sorted_result_is_marked_alike():
    result = run(with_v, FRAME).filter(k="b").sort("ts", descending=True)
    assert marks(result) == taken(result, FRAME)


def test_a_record_with_no_value_may_end_one_match_and_start_the_next():
    frame = FRAME.with_columns(x=pl.when(pl.col("ts") % 7 > 0).then("x"))
    result = run(with_v, frame)
    assert marks(result) == {record for record in taken(result, frame) if record[2] is not None}


def test_a_graph_that_has_read_records_before():
    graph = tflo.compile(with_jump, key="k")
    graph.run(FRAME)
    later = FRAME.with_columns(pl.col("ts") + 1000)
    result = graph.run(later)
    assert marks(result) == taken(result, pl.concat([FRAME, later]))


def test_matches_whose_rows_are_not_found_are_counted_and_never_misplaced():
    result = run(with_jump, FRAME).filter(k="b")
    panels, notes = drawn(result)
    assert set(cells(panels["x"][2], "key", "time", "value", "step")) < taken(result, FRAME)
    assert "matches of p are not marked" in notes
    panels, _ = drawn(result, "x (input)", frame=FRAME)
    assert set(cells(panels["x (input)"][2], "key", "time", "value", "step")) == taken(
        result, FRAME
    )


def test_reordered_records_are_marked_on_the_input():
    frame = FRAME[np.arange(200) ^ 1]
    result = run(v_shape, frame, policy=tflo.OutOfOrderPolicy.Buffer("5s"))
    assert marks(result, frame=frame) == taken(result, frame)


def test_with_no_key_or_time():
    def build(t):
        return recognize("a b", {"a": t.prop("x") == 1})

    frame = pl.DataFrame({"x": [0.0, 1.0, 5.0, 0.0]})
    expected = {("all", 1, 1, "a"), ("all", 2, 5, "b")}
    assert marks(tflo.compile(build).run(frame), frame=frame) == expected
    assert marks(tflo.compile(lambda t: {"x": t.prop("x"), "p": build(t)}).run(frame)) == expected


def test_no_match_leaves_the_line_alone():
    frame = FRAME.with_columns(x=0.5)
    for result in (run(v_shape, frame), []):
        assert [len(layer) for layer in drawn(result, frame=frame)[0]["x"]] == [200, 200]


def test_many_marks_are_reduced_and_names_stay_text():
    odd, count = "a.b['</script>']", 20_000
    frame = pl.DataFrame({"ts": np.arange(count), "x": np.sin(np.arange(count))})
    frame[777, "x"] = 99
    each = {"start": "ts", "end": "ts", odd: pl.concat_list("ts")}
    result = frame.with_columns(
        **{f"{name}_{part}": column for name in "pq" for part, column in each.items()}
    )
    panels, notes = drawn(result)
    shown = odd.replace("<", "<\u2060")
    spikes = {row["step"] for row in panels["x"][2] if row["value"] == 99}
    assert spikes == {f"p: {shown}", f"q: {shown}"}
    assert "A step's marks keep" in notes
    assert odd not in tflo.plot(result).to_html()


def test_a_wrong_frame_is_refused():
    result = run(v_shape, FRAME)
    with pytest.raises(TypeError, match="frame must be the input frame"):
        tflo.plot(result, frame=[1])
    with pytest.raises(ValueError, match=r"the key \['k'\].*not found in the frame"):
        tflo.plot(result, frame=FRAME.drop("k"))


def test_steps_on_timers_are_said_to_be_unmarked():
    match = {"p_start": [None, 0], "p_end": [None, 1], "p_a": [None, [None, None]]}
    result = pl.DataFrame(
        {"ts": [0, 1], "x": [2.0, 1.0], **match}, schema_overrides={"p_a": pl.List(pl.Int64)}
    )
    assert "steps of p are on timers" in drawn(result)[1]
