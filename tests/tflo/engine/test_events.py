"""Events beside values, and events as the input of other operators."""

import pytest

import tflo
from tests.graphs import record, ticked, timed
from tests.interfaces import INTERFACES, bits, with_restarts
from tflo import Absent, Cross, PulseKind

WARMING = Absent.WarmingUp


def results(outputs, samples):
    """(time, what ticked) for one key's (time, x) samples, on which all interfaces must agree."""
    build, records = timed(outputs), [record("a", ts, x) for ts, x in samples]
    rows = INTERFACES["push"](build, records)
    for name, interface in INTERFACES.items():
        assert bits(interface(build, records)) == bits(rows), name
    assert bits(with_restarts(build, [("push", [one]) for one in records])) == bits(rows)
    return [(ts, values) for _, ts, values in ticked(rows)]


def test_an_output_that_did_not_tick_is_none_in_a_tuple():
    build = timed(lambda x: (x, x.cross(0), x.silence("5ms")))
    records = [record(ts=0, x=-1), record(ts=1, x=1), record(ts=9, x=None)]
    assert list(tflo.stream(records).tflo(build)) == [
        (-1.0, None, None),
        (1.0, Cross.Rising, None),
        (None, None, True),
        (Absent.Missing, None, None),
    ]


def test_a_lone_event_gives_rows_only_when_it_ticks_and_needs_no_time():
    records = [{"x": x} for x in (1, 2, -1, None, -2, 0)]
    crossings = tflo.stream(records).tflo(lambda t: t.prop("x").cross(0))
    assert list(crossings) == [Cross.Falling, Cross.Rising]


def test_a_value_is_read_as_last_computed_when_an_event_ticks():
    def outputs(x):
        bar = x.tumbling("10ms")
        return {
            "at_cross": x.sum(2).at(x.cross(5)),
            "at_silence": x.sum(2).at(x.silence("20ms")),
            "at_bar": x.at(bar),
            "above_bar": x - bar.mean(),
        }

    assert results(outputs, [(0, 1), (12, 2), (15, 8), (50, 7)]) == [
        (10, {"at_bar": 1.0, "above_bar": 0.0}),
        (15, {"at_cross": 10.0}),
        (20, {"at_bar": 8.0, "above_bar": 3.0}),
        (35, {"at_silence": 10.0}),
        (50, {"at_bar": 7.0, "above_bar": 0.0}),
    ]
    assert results(outputs, [(0, 1), (1, None), (25, None)]) == [
        (10, {"at_bar": Absent.Missing, "above_bar": Absent.Missing}),
        (20, {"at_silence": Absent.Missing}),
    ]


def test_an_expression_over_two_events_ticks_with_either():
    def outputs(x):
        return {"y": x.tumbling("10ms").sum() - x.tumbling("15ms").count()}

    assert results(outputs, [(0, 100), (12, 200), (21, 300), (30, None)]) == [
        (10, {"y": WARMING}),
        (15, {"y": 98.0}),
        (20, {"y": 198.0}),
        (30, {"y": 299.0}),
    ]


def test_a_window_over_an_event_steps_when_the_event_ticks():
    def outputs(x):
        total = x.session_tumbling("5ms").sum()
        return {"two": total.sum(2), "recent": total.sum("12ms"), "ema": total.ema(1)}

    assert results(outputs, [(0, 1), (1, 2), (10, 10), (40, 100)]) == [
        (6, {"two": WARMING, "recent": 3.0, "ema": 3.0}),
        (15, {"two": 13.0, "recent": 13.0, "ema": 10.0}),
        (40, {"two": 110.0, "recent": 100.0, "ema": 100.0}),
    ]


def test_an_event_feeds_a_detector_and_sets_its_timers():
    def outputs(x):
        bar = x.tumbling("10ms").sum()
        return {"cross": bar.cross(5), "no_bars": bar.silence("25ms")}

    assert results(outputs, [(0, 1), (11, 3), (12, 3), (25, 1), (90, None)]) == [
        (20, {"cross": Cross.Rising}),
        (30, {"cross": Cross.Falling}),
        (55, {"no_bars": True}),
    ]


def test_flush_closes_a_window_of_windows_from_the_inside_out():
    def outputs(x):
        return {"y": x.session_tumbling("2ms").count().tumbling("100ms").sum()}

    samples = [(0, 1), (1, 1), (50, 1), (120, 1), (150, 1), (151, 1)]
    assert results(outputs, samples) == [(100, {"y": 3.0}), (151, {"y": 3.0})]


def test_enum_events_compare_with_their_members_and_fields_can_be_read():
    def outputs(x):
        pulse = x.glitch(5, "3ms")
        return {
            "rose": x.cross(5) == Cross.Rising,
            "twice_the_peak": pulse.get("peak") * 2,
            "valid": pulse.get("kind") == PulseKind.Valid,
        }

    assert results(outputs, [(0, 0), (1, 6), (2, 0), (3, 7), (4, 9), (6, 0)]) == [
        (1, {"rose": True}),
        (2, {"rose": False, "twice_the_peak": 12.0, "valid": False}),
        (3, {"rose": True}),
        (6, {"rose": False, "twice_the_peak": 18.0, "valid": True}),
    ]


def test_an_event_used_as_a_condition_is_true_when_it_ticks():
    def outputs(x):
        return {"y": x.tumbling("10ms", where=x.cross(0)).sum()}

    assert results(outputs, [(0, -1), (1, 2), (2, 40), (3, -8), (4, -160)]) == [(4, {"y": -6.0})]


def test_bars_of_two_fields_come_out_in_one_row():
    def build(t):
        t.timestamp("ts", unit="ms")
        return t.prop("x").tumbling("10ms").last(), t.prop("c").tumbling("10ms").sum()

    records = [record(ts=0, x=5), record(ts=9, x=6), record(ts=10, x=None)]
    assert list(tflo.stream(records).tflo(build)) == [(6.0, 2.0), (None, 1.0)]


def test_a_label_can_be_read_at_an_event():
    def build(t):
        t.timestamp("ts", unit="ms")
        return {"site": t.field("site").at(t.prop("x").silence("5ms"))}

    records = [record("a", 0) | {"site": "north"}, record("b", 9) | {"site": "south"}]
    parts = [("push", [one]) for one in records]
    assert with_restarts(build, parts) == [("a", 5, {"site": "north"})]


def test_an_event_has_no_truth_value():
    with pytest.raises(TypeError, match="&"):
        tflo.compile(timed(lambda x: x.cross(0) and x))
