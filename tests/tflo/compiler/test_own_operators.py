"""A user's operators: state, results, timers and errors."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tflo
from tests import own_operators as own
from tests.frames import LIBRARIES, columns_of, frame_of
from tests.graphs import record, ticked, timed, ys
from tests.interfaces import FEEDS, INTERFACES, bits, in_parts, keyed, plain, with_restarts
from tests.memory_checks import checked_memory  # noqa: F401
from tests.own_operators import CANCEL, PAST, REACH, Move, Trend
from tests.table_cases import cut, seeded_stream, to_records
from tflo import Absent


def one_key(build, samples):
    records = [record("a", ts, x) for ts, x in samples]
    rows = INTERFACES["push"](build, records)
    assert with_restarts(build, [("push", [one]) for one in records]) == rows
    return [(ts, values["y"]) for _, ts, values in rows]


def test_state_is_kept_for_each_key_and_absent_input_skips_the_call():
    build = timed(lambda x: {"y": x.pipe(own.drawdown), "same": own.drawdown(x)})
    records = [record("a", 0, 5), record("b", 0, -9), record("a", 1, None), record("a", 2, 3)]
    for interface in INTERFACES.values():
        rows = interface(build, records)
        assert ys(rows) == [values["same"] for *_, values in rows] == [0, 0, Absent.Missing, 2]


def test_ints_and_bools_as_state_arguments_and_results():
    step = 2**40 + 1
    rows = one_key(timed(lambda x: {"y": own.tally(x, step, down=True)}), [(0, 1)] * 3)
    assert [y for _, y in rows] == [-step, -step, -2 * step]


def test_a_result_may_be_absent_and_is_never_infinite():
    rows = one_key(timed(lambda x: {"y": own.checked_root(x)}), [(0, 9), (1, -1), (2, 0)])
    assert [y for _, y in rows] == [3.0, Absent.FilteredOut, Absent.DomainError]


def test_an_event_with_fields():
    build = timed(lambda x: {"y": own.moves(x)})
    samples = [(2, 1.0), (3, 1.0), (7, -8.0)]
    expected = [(2, Move(Trend.Up, 0, 2, 1.0, False)), (7, Move(Trend.Down, 2, 5, -9.0, True))]
    assert repr(one_key(build, samples)) == repr(expected)
    frame = frame_of("polars", [record("a", ts, x) for ts, x in samples])
    columns = columns_of(tflo.compile(build, key="k").run(frame))
    assert (columns["y_trend"], columns["y_took"]) == (["Up", "Down"], [2, 5])


def test_a_dwell_timer_is_the_built_in_held():
    build = timed(lambda x: {"y": own.dwell(x, 1.0, "4ms"), "held": (x >= 1.0).held("4ms")})
    records = seeded_stream(500)
    rows = INTERFACES["push"](build, records)
    assert len(rows) > 20
    assert all(values["y"] >= 1.0 and values["held"] for _, _, values in rows)
    for name, interface in INTERFACES.items():
        assert bits(interface(build, records)) == bits(rows), name


def test_an_alarm_can_be_set_again_from_its_callback_and_cleared():
    build = timed(lambda x: {"y": own.metronome(x, 10)})
    rows = one_key(build, [(0, 1), (5, 1), (30, 0), (50, 1), (60, 1)])
    assert rows == [(10, 1.0), (20, 2.0), (60, 3.0)]


def reminding(t):
    t.timestamp("ts", unit="ms")
    return {"y": own.reminders(t.prop("x"), t.prop("c"))}


def reminders_by_definition(records):
    """One list of all keys' timers, searched in full before each record."""
    rows, pending, counts = [], [], {}
    for position, one in enumerate(records):
        key, now, action = one["k"], one["ts"], one["c"]
        for timer in sorted(pending):
            due, after_records, _, owner, number = timer
            if due < now or (due == now and not after_records):
                pending.remove(timer)
                rows.append((owner, due, {"y": float(number)}))
        if action == CANCEL:
            for timer in [timer for timer in pending if timer[3:] == (key, counts.get(key))]:
                pending.remove(timer)
                rows.append((key, now, {"y": -1.0}))
        else:
            counts[key] = counts.get(key, 0) + 1
            pending.append((now + int(one["x"]), action == PAST, position, key, counts[key]))
    return rows, len(pending)


ORDERS = st.tuples(
    st.sampled_from("abc"),
    st.sampled_from([0, 0, 1, 2, 7]),
    st.sampled_from([1.0, 2.0, 3.0, 8.0, 30.0]),
    st.sampled_from([PAST, PAST, REACH, CANCEL]),
)


@settings(max_examples=60)
@given(data=st.data(), records=st.lists(ORDERS, min_size=20, max_size=80).map(to_records))
def test_timers_fire_by_time_then_kind_then_the_record_that_set_them(data, records):
    expected, pending = reminders_by_definition(records)
    graph = tflo.compile(reminding, key="k")
    assert FEEDS["push"](graph, records) == expected
    assert graph.stats.timers == pending
    assert with_restarts(reminding, data.draw(cut(records))) == expected


def test_timers_on_any_number_of_threads():
    stream = seeded_stream(50_000, [f"key {i}" for i in range(40)])
    records = [{**one, "x": 1.0 + i * 7 % 90, "c": float(i % 3)} for i, one in enumerate(stream)]
    frame = frame_of("polars", records)
    alone, shared = (tflo.compile(reminding, key="k", threads=n).run(frame) for n in (1, 3))
    assert shared.equals(alone)


def test_a_timer_set_in_the_past_does_not_take_time_backwards():
    records = [record("a", 50, -20.0) | {"c": PAST}, record("a", 51) | {"c": CANCEL}]
    assert ys(in_parts(reminding, [("push", records)])) == [1.0]


guarded = timed(lambda x: {"y": own.checked_root(x)})
watched = timed(lambda x: {"y": own.watchdog(x, "5ms")})
echoing = timed(lambda x: {"y": own.echo(x)})


def assert_broken_until_restored(graph, snapshot):
    calls = [
        lambda: graph.push(record("a", 999)),
        lambda: graph.run(frame_of("polars", [record("a", 999)])),
        lambda: graph.advance(999),
        graph.flush,
        graph.snapshot,
    ]
    for call in calls:
        with pytest.raises(tflo.GraphStateError, match=r"(?i)restore"):
            call()
    graph.restore(snapshot)
    assert graph.advance(0) == []


@pytest.mark.parametrize("feed", FEEDS.values(), ids=FEEDS)
@pytest.mark.parametrize("build", [guarded, watched], ids=["on-record", "on-timer"])
def test_an_error_in_an_operator_breaks_the_graph_only_in_a_frame(feed, build):
    graph = tflo.compile(build, key="k")
    graph.push(record("a", 0, 1.0))
    snapshot = graph.snapshot()
    with pytest.raises(ValueError, match="thirteen is unlucky"):
        feed(graph, [record("a", 1, 13.0), record("b", 50)])
    if feed in (FEEDS[library] for library in LIBRARIES):
        assert_broken_until_restored(graph, snapshot)
    else:
        assert graph.stats.records == (1 if build is guarded else 3)
        graph.restore(snapshot)
    assert ys(graph.push(record("a", 9, 1.0))) == [1.0]


def test_an_error_on_another_thread_reaches_the_caller():
    records = [record(f"key {i % 50}", i, 13.0 if i == 30_007 else 1.0) for i in range(40_000)]
    graph = tflo.compile(guarded, key="k", threads=3)
    snapshot = graph.snapshot()
    with pytest.raises(ValueError, match="thirteen is unlucky"):
        graph.run(frame_of("polars", records))
    assert_broken_until_restored(graph, snapshot)


def test_a_timer_may_reschedule_itself_for_the_same_instant_but_not_for_ever():
    graph = tflo.compile(echoing, key="k")
    graph.push(record("a", 0, 1000.0))
    assert plain(graph.push(record("a", 1, -1.0))) == [("a", 0, {"y": 1000.0})]
    with pytest.raises(tflo.LimitError, match="timer"):
        graph.advance(2)
    assert (graph.advance(3), graph.stats.timers) == ([], 0)


def test_a_function_that_cannot_be_compiled_fails_when_the_graph_is_built():
    @tflo.operator(state={"n": 0})
    def opens_a_file(state, x: float) -> float:
        return float(object().size)

    with pytest.raises(TypeError, match="opens_a_file"):
        tflo.compile(timed(opens_a_file))


@pytest.mark.parametrize("state", [{"name": "text"}, {"items": []}, {"nothing": None}], ids=str)
def test_state_holds_only_numbers_and_bools(state):
    def identity(state, x: float) -> float:
        return x

    with pytest.raises((TypeError, ValueError), match=next(iter(state))):
        tflo.operator(state=state)(identity)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: own.dwell(x, 1.0),
        lambda x: own.dwell(x, 1.0, 5),
        lambda x: own.tally(x, 0.5, True),
    ],
    ids=["missing", "no-duration", "no-int"],
)
def test_a_bad_argument_is_named(call):
    with pytest.raises((TypeError, ValueError), match=r"hold|step"):
        tflo.compile(timed(call))


def scaled_by(factor, **version):
    @tflo.operator(state={"total": 0.0}, **version)
    def scaled(state, x: float) -> float:
        state.total += x * factor
        return state.total

    return timed(lambda x: {"y": scaled(x)})


def test_a_captured_constant_is_part_of_the_code_and_of_the_fingerprint():
    assert [ticked(keyed([record()], scaled_by(n)))[0][2]["y"] for n in (2.0, 3.0)] == [2.0, 3.0]
    two, two_again, three = (tflo.compile(scaled_by(n), key="k") for n in (2.0, 2.0, 3.0))
    assert two.fingerprint() == two_again.fingerprint() != three.fingerprint()


def test_a_version_stands_in_for_the_source():
    old, new, newer = (
        tflo.compile(scaled_by(factor, version=version), key="k")
        for factor, version in [(2.0, "1"), (3.0, "1"), (3.0, "2")]
    )
    old.push(record())
    new.restore(old.snapshot())
    assert ys(new.push(record())) == [5.0]
    with pytest.raises(tflo.FingerprintMismatch):
        newer.restore(old.snapshot())
