"""The outputs' names and order do not count. Any other change is refused without `migrate=True`."""

import itertools

import pytest

import tflo
from tests.tflo.migration.jobs import (
    by_output,
    fed,
    irregular,
    migrated,
    padded,
    record,
    snapshot_after,
    steady,
    uninterrupted,
    words,
)

EXPRESSIONS = [
    lambda t, x: x.mean("8ms"),
    lambda t, x: x.max("8ms"),
    lambda t, x: t.prop("y").mean(3),
    lambda t, x: x.mean("4ms").over("shop"),
    lambda t, x: x.silence("3ms"),
    lambda t, x: x.tumbling("4ms"),
]
OPTIONS = {"overs": [("shop",)], "events": True}


def ordered(order, prefix="output "):
    return lambda t, x: {f"{prefix}{n}": EXPRESSIONS[n](t, x) for n in order}


def test_every_order_of_the_outputs_has_one_fingerprint():
    def fingerprint(order):
        return padded(ordered(order, str(order)), **OPTIONS).fingerprint()

    orders = list(itertools.permutations(range(6)))[::37]
    assert len(set(map(fingerprint, orders))) == 1
    assert fingerprint(range(5)) != fingerprint(range(6))


@pytest.mark.parametrize(
    "policy", [tflo.OutOfOrderPolicy.Drop, tflo.OutOfOrderPolicy.Buffer("5ms")]
)
@pytest.mark.parametrize("order", [(5, 4, 3, 2, 1, 0), (2, 4, 1, 5, 0, 3)])
def test_reordered_and_renamed_outputs_restore_plainly(order, policy):
    records, options = irregular(300, 0, disorder=5), OPTIONS | {"policy": policy}
    snapshot = snapshot_after(ordered(range(6)), records[:150], **options)
    renamed = ordered(order, "feature ")
    graph = padded(renamed, **options)
    assert set(words(graph, snapshot).values()) == {"kept"}
    graph.restore(snapshot)
    whole = uninterrupted(renamed, records[:150], records[150:], **options)
    assert repr(fed(graph, records[150:])) == repr(whole)


def stopped_between_rows(outputs):
    """A graph that has given the first of the rows that one record set off."""
    graph = padded(outputs, **OPTIONS)
    fed(graph, steady(0, 10, "abc"))
    next(iter(tflo.stream([record(30)]).through(graph)))
    return graph


def test_undelivered_rows_come_out_under_the_new_names():
    renamed = ordered(range(6)[::-1], "feature ")
    graph = padded(renamed, **OPTIONS)
    graph.restore(stopped_between_rows(ordered(range(6))).snapshot())
    rows = graph.advance(30)
    assert len(rows) > 3
    assert rows == stopped_between_rows(renamed).advance(30)


def test_undelivered_rows_keep_their_kept_outputs_and_make_up_no_others():
    old = stopped_between_rows(ordered(range(6)))

    def changed(t, x):
        return {"new": x.mean("9ms")} | ordered([5, 4, 0])(t, x)

    ticks = by_output(migrated(changed, old.snapshot(), **OPTIONS).advance(30))
    expected = by_output(old.advance(30))
    assert all(isinstance(value, tflo.Absent) for _, _, value in ticks.pop("new"))
    assert ticks == {name: expected[name] for name in ticks}


def before_change(t, x):
    return {"steady": x.mean("4ms"), "edited": x.mean("8ms"), "dropped": x.cumsum()}


def after_change(t, x):
    return {"added": x.prev(), "edited": x.mean("9ms"), "steady": x.mean("4ms")}


def test_another_computation_is_refused_by_the_names_of_the_outputs_that_differ(tmp_path):
    path, graph = tmp_path / "state", padded(after_change)
    path.write_bytes(snapshot_after(before_change, steady(0, 20)))
    fed(graph, steady(0, 3))
    state = graph.snapshot()
    for refused in (lambda: graph.restore(path.read_bytes()), lambda: graph.load(path)):
        with pytest.raises(tflo.FingerprintMismatch) as raised:
            refused()
        message = str(raised.value)
        assert all(name in message for name in ("added", "edited", "dropped", "migrate=True"))
        assert "steady" not in message
        assert "#" not in message
        assert graph.snapshot() == state


def test_compare_and_load_take_a_path_and_compare_changes_nothing(tmp_path):
    old, graph, path = padded(before_change), padded(after_change), tmp_path / "state"
    fed(old, steady(0, 20))
    old.save(path, cursor=20)
    state = graph.snapshot()
    for given in (path, str(path), path.read_bytes()):
        compared = list(words(graph, given).items())
        assert compared == [("added", "fresh"), ("edited", "fresh"), ("steady", "kept")]
    assert graph.snapshot() == state
    assert graph.load(path, migrate=True) == 20
    assert graph.stats == old.stats


def summing(key="card", ts="ts", unit="ms"):
    def build(t):
        t.timestamp(ts, unit=unit)
        return t.prop("x").sum("10s")

    return tflo.compile(build, key=key)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"key": "shop"}, "key"),
        ({"key": ["card", "shop"]}, "key"),
        ({"key": None}, "key"),
        ({"ts": "time"}, "time"),
        ({"unit": "s"}, "time"),
    ],
)
def test_the_key_and_the_time_field_must_be_the_same(change, cause):
    with pytest.raises(tflo.FingerprintMismatch, match=cause):
        summing(**change).restore(summing().snapshot(), migrate=True)


def test_a_damaged_snapshot_is_not_migrated():
    snapshot, graph = snapshot_after(before_change, steady(0, 20, "abc")), padded(after_change)
    fed(graph, steady(0, 3))
    state = graph.snapshot()
    for at in range(0, len(snapshot), len(snapshot) // 25):
        flipped = snapshot[:at] + bytes([snapshot[at] ^ 1]) + snapshot[at + 1 :]
        for damaged in (snapshot[:at], flipped):
            with pytest.raises(tflo.SnapshotError):
                graph.restore(damaged, migrate=True)
    assert graph.snapshot() == state
