"""A record on which a function raises is rejected, and the graph goes on as if it had not come."""

import asyncio
import copy
import random

import pytest

import tflo
from tests.event_cases import EVENT_CASES
from tests.frames import frame_of
from tests.graphs import record, ticked, timed
from tests.interfaces import as_async, bits, plain, restarted
from tests.memory_checks import assert_no_leak, checked_memory  # noqa: F401
from tests.operator_table import CEL
from tests.own_operators import echo, reminders, watchdog
from tests.table_cases import FUSED, INDICATORS, by_time, delayed, fused, seeded_stream
from tflo import OutOfOrderPolicy

BUFFER = {"policy": OutOfOrderPolicy.Buffer("30ms")}
OPTIONS = {"plain": {}, "buffer": BUFFER, "own-clocks": {**BUFFER, "clock": "key"}}
CASES = [
    *(case for case in FUSED if not case.form.left and not case.form.where),
    *fused(INDICATORS),
    *(case for case in EVENT_CASES if case.name == "mixed" or case.name.endswith("shapes")),
]


def inverse(x):
    return 1 / x


def failing_last(build):
    """Adds a function that raises where the field `ok` is 0, after all else has stepped."""
    return lambda t: {**build(t), "ok": t.prop("ok").map(inverse)}


def spoiled(records, share=0.1):
    draw = random.Random(1).random
    return [{**one, "ok": float(draw() > share)} for one in records]


def survive(graph, records, at_error=lambda graph: graph):
    """Push records and flush. Gives the rows, and the errors that were raised on the way."""
    rows, errors = [], []
    for one in records:
        try:
            rows += graph.push(one)
        except (ArithmeticError, ValueError, tflo.TfloError) as error:
            errors.append(error)
            graph = at_error(graph)
    while True:
        try:
            rows += graph.flush()
        except (ArithmeticError, ValueError, tflo.TfloError) as error:
            errors.append(error)
        else:
            assert_no_leak(graph)
            return plain(rows), errors


def assert_as_if_never_sent(build, records, **options):
    good = [one for one in records if one["ok"]]
    if "policy" in options:  # A buffered record has moved the watermark before it is rejected.
        end = by_time(records)[-1]["ts"] + 1
        last = [{**good[0], "k": key, "ts": end} for key in dict.fromkeys(r["k"] for r in records)]
        records, good = delayed(records, 30) + last, delayed(records, 30) + last
        good = [one for one in good if one["ok"]]
    rows, errors = survive(tflo.compile(build, **options), records)
    expected, none = survive(tflo.compile(build, **options), good)
    if options.get("clock") == "key":  # Only each key's own rows have an order.
        rows, expected = (sorted(some, key=lambda row: row[0]) for some in (rows, expected))
    assert bits(rows) == bits(expected)
    assert (len(errors), none) == (len(records) - len(good), [])


@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_operator_forgets_a_rejected_record(case):
    if CEL in getattr(case, "operators", ()):  # `make test-core` lacks this extra.
        pytest.importorskip("cel_expr_python")
    records = spoiled(seeded_stream(1500))
    for length in (4, 8, 400):  # A ring that is just full overwrites what has just left.
        assert_as_if_never_sent(
            failing_last(case.build(case.with_window(length))), records, key="k"
        )


def busy(t):
    t.timestamp("ts", unit="ms")
    x = t.prop("x")
    return {
        "median": x.median("40ms"),
        "bar": x.tumbling("10ms", every="5ms").sum().mean(3),
        "session": x.session_tumbling("4ms").median(),
        "reminder": reminders(abs(x).fill(1.0).clip(0, 50), t.prop("c") * 2),
    }


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_timers_and_buffers_go_on_as_if_it_had_not_come(options):
    assert_as_if_never_sent(failing_last(busy), spoiled(seeded_stream(3000)), key="k", **options)


def test_keys_that_expire_meanwhile_are_as_if_it_had_not_come():
    records = spoiled(seeded_stream(3000, [f"key {n}" for n in range(30)]), 0.3)
    assert_as_if_never_sent(failing_last(busy), records, key="k", ttl="60ms")


def test_a_graph_with_no_key_forgets_a_rejected_record():
    build = failing_last(timed(lambda x: {"y": x.median(8), "z": x.mean("30ms")}))
    assert_as_if_never_sent(build, spoiled(seeded_stream(1500)))


inverse_sums = timed(lambda x: {"y": x.tumbling("10s").sum().map(inverse).cumsum()}, "s")
inverses = timed(lambda x: {"y": x.map(inverse).cumsum(), "n": x.tumbling("10s").count()}, "s")


@pytest.mark.parametrize("key", ["a", "new"])
def test_a_rejected_record_leaves_the_snapshot_as_it_was_and_the_watermark_too(key):
    graph = tflo.compile(inverses, key="k")
    graph.push(record("a", 1))
    before = graph.snapshot()
    with pytest.raises(ZeroDivisionError) as raised:
        graph.push(record(key, 5000.5, 0.0))
    assert (raised.value.position, raised.value.key) == (1, key)
    assert graph.snapshot() == before
    assert ticked(graph.push(record("a", 2))) == [("a", 2, {"y": 2.0})]


def test_a_timer_that_passes_a_limit_is_dropped():
    graph = tflo.compile(timed(lambda x: {"y": echo(x)}), key="k")
    graph.push(record(ts=0, x=1e9))
    with pytest.raises(tflo.LimitError) as raised:
        graph.push(record("b", ts=1, x=0))
    assert raised.value.key == "a"
    rows, errors = survive(graph, [record("c", ts=2, x=2), record("c", ts=3, x=0)])
    assert (rows, errors) == ([("b", 1, {"y": 0}), ("c", 2, {"y": 2})], [])


def test_ctrl_c_in_a_function_leaves_the_graph_as_it_was():
    def interrupted(x):
        if not x:
            raise KeyboardInterrupt
        return x

    graph = tflo.compile(timed(lambda x: {"y": x.cumsum(), "z": x.map(interrupted)}))
    graph.push(record(x=2))
    with pytest.raises(KeyboardInterrupt):
        graph.push(record(x=0))
    assert graph.push(record(x=3))[0].value == {"y": 5, "z": 3}


ZERO_SUMS = [record(k, ts, float(ts != 11 or k == "c")) for ts in (1, 11, 21, 31) for k in "abc"]
SKIPPED = [
    *((key, 10, {"y": 1.0}) for key in "abc"),
    ("c", 20, {"y": 2.0}),
    *((key, 30, {"y": 2.0 + (key == "c")}) for key in "abc"),
    *((key, 31, {"y": 3.0 + (key == "c")}) for key in "abc"),
]


def test_each_failing_timer_is_reported_once_and_skipped():
    rows, errors = survive(tflo.compile(inverse_sums, key="k"), ZERO_SUMS)
    assert rows == SKIPPED
    assert [(type(e), e.key, e.position) for e in errors] == [
        (ZeroDivisionError, key, None) for key in "ab"
    ]


def test_rows_and_errors_that_wait_are_in_a_snapshot():
    graph = tflo.compile(inverse_sums, key="k")
    rows, errors = survive(graph, ZERO_SUMS, lambda graph: restarted(graph, inverse_sums))
    assert rows == SKIPPED
    assert [error.key for error in errors] == ["a", "b"]
    assert "ZeroDivisionError" in str(errors[1])


def test_rows_that_wait_come_out_first_in_a_frame():
    graph, rows = tflo.compile(inverse_sums, key="k"), []
    with pytest.raises(ZeroDivisionError):
        rows.extend(row for one in ZERO_SUMS for row in graph.push(one))
    before = graph.stats
    with pytest.raises(tflo.GraphStateError, match=r"frame was not taken.*again") as raised:
        graph.run(frame_of("polars", ZERO_SUMS[7:]))
    (waiting,) = raised.value.__cause__.exceptions
    assert (type(waiting), waiting.key, graph.stats) == (ZeroDivisionError, "b", before)
    with pytest.raises(tflo.FieldError):
        graph.run({"k": ["a"], "ts": [30]})
    rest = graph.run(frame_of("polars", ZERO_SUMS[7:]), flush=True)
    assert plain(rows) + [(k, ts, {"y": y}) for k, ts, y in rest.rows()] == SKIPPED


def test_a_timer_that_fires_for_a_rejected_record_is_still_reported_once():
    graph = tflo.compile(failing_last(inverse_sums), key="k")
    records = [
        {**record("a", ts, x), "ok": ok} for ts, x, ok in [(1, 0, 1), (11, 1, 0), (12, 1, 1)]
    ]
    _, errors = survive(graph, records)
    assert [error.position for error in errors] == [1, None]


def test_a_failing_timer_does_not_take_another_window_of_its_time_with_it():
    def both(x):
        return {"y": x.tumbling("10s").sum().map(inverse), "n": x.tumbling("20s").count()}

    rows, errors = survive(tflo.compile(timed(both, "s"), key="k"), ZERO_SUMS[:9:3])
    assert (ticked(rows)[1], len(errors)) == (("a", 20, {"n": 2}), 1)


def test_a_timer_whose_own_callback_raises_is_dropped():
    graph = tflo.compile(timed(lambda x: {"y": watchdog(x, "5ms")}), key="k")
    rows, errors = survive(graph, [record("a", 0, 13), record("b", 1, 7), record("a", 50, 1)])
    assert (rows, [str(e) for e in errors]) == ([("b", 6, {"y": 7})], ["thirteen is unlucky"])
    assert graph.stats.timers == 1


def test_a_stream_goes_on_through_the_same_graph_and_source():
    graph, source, rows = tflo.compile(inverse_sums, key="k"), iter(ZERO_SUMS), []
    for _ in "ab":
        with pytest.raises(ZeroDivisionError):
            rows.extend(tflo.stream(source).through(graph))
    assert plain([*rows, *tflo.stream(source).through(graph), *graph.flush()]) == SKIPPED


def test_an_async_stream_goes_on_through_the_same_graph_and_source():
    async def main():
        graph, source, rows = tflo.compile(inverse_sums, key="k"), as_async(ZERO_SUMS), []
        for attempt in range(3):
            try:
                async for row in tflo.stream(source).through(graph):
                    rows.append(row)  # noqa: PERF401
            except ZeroDivisionError:
                assert attempt < 2
        return plain(rows + graph.flush())

    assert asyncio.run(main()) == SKIPPED


@pytest.mark.parametrize("source", [list, iter])
def test_a_whole_stream_gives_the_rows_so_far_and_then_the_error(source):
    rows = []
    with pytest.raises(ZeroDivisionError):
        rows.extend(
            tflo.stream(source(ZERO_SUMS)).tflo_keyed("k", OutOfOrderPolicy.Error, inverse_sums)
        )
    assert plain(rows) == SKIPPED[:4]


def test_a_flush_that_would_close_too_many_empty_windows_is_refused_and_changes_nothing():
    build = timed(lambda x: {"y": x.tumbling("1ms", empty=True).count()})
    graph = tflo.compile(build, key="k", policy=OutOfOrderPolicy.Buffer("1d"))
    graph.push(record())
    graph.advance(0)
    for hour in range(1, 5):
        graph.push(record(ts=hour * 3_600_000))
    before = graph.snapshot()
    with pytest.raises(tflo.LimitError, match="flush"):
        graph.flush()
    assert graph.snapshot() == before


def carried(error):
    """An error, and those that were raised with it."""
    return [error, *getattr(error.__cause__, "exceptions", ())]


def test_timers_that_fail_on_every_call_hold_no_row_back_for_long_and_do_not_pile_up():
    hops = timed(lambda x: {"y": x.tumbling("30s", every="10s").sum().map(inverse)}, "s")
    graph, rows, errors = tflo.compile(hops, key="k"), [], []
    for n in range(1500):
        for one in record("stuck", 30 * n, 0), record("fine", 30 * n, 2):
            try:
                rows += graph.push(one)
            except ZeroDivisionError as error:
                errors += carried(error)
        assert len(rows) >= 3 * (n - 2)
        assert 3 * n - len(errors) < 1010
    last_rows, last_errors = survive(graph, [])
    errors += (one for error in last_errors for one in carried(error))
    assert len({id(error) for error in errors}) == len(errors) == len(rows + last_rows)


@pytest.mark.parametrize(("keys", "raises"), [(1000, 1000), (1001, 1)])
@pytest.mark.parametrize("by_stream", [False, True])
def test_one_error_carries_the_rest_only_if_very_many_wait(keys, raises, by_stream):
    graph, source, errors = tflo.compile(inverse_sums, key="k"), iter([tflo.Tick(10)]), []
    for key in range(keys):
        graph.push(record(key, 1, 0))
    for _ in range(raises):
        with pytest.raises(ZeroDivisionError) as raised:
            list(tflo.stream(source).through(graph)) if by_stream else graph.advance(10)
        errors += carried(raised.value)
    assert ([error.key for error in errors], graph.flush()) == (list(range(keys)), [])
    assert raises > 1 or "1,000" in errors[0].__notes__[-1]


def test_a_copy_raises_the_waiting_errors_with_their_own_types():
    graph = tflo.compile(inverse_sums, key="k")
    with pytest.raises(ZeroDivisionError):
        list(map(graph.push, ZERO_SUMS))
    for one in copy.deepcopy(graph), graph:
        assert [type(error) for error in survive(one, [])[1]] == [ZeroDivisionError]


@pytest.mark.parametrize("x", [0.0, "text"])
def test_the_labels_of_records_that_are_not_taken_are_forgotten(x):
    graph = tflo.compile(lambda t: (t.field("l") == "a", t.prop("x").map(inverse)))
    for n in range(40_000):
        with pytest.raises((ZeroDivisionError, tflo.FieldError)):
            graph.push({"l": f"label {n}", "x": x})
    assert graph._machine.core.labels.count < 20_000
    assert graph.push({"l": "a", "x": 2})[0].value == (True, 0.5)
