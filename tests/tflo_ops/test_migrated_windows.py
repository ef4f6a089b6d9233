"""Windows and detectors after `restore(migrate=True)`, against a run of the whole stream."""

import functools
import itertools
import random
from typing import NamedTuple

import pytest

import tflo
from tests.memory_checks import assert_no_leak, checked_memory  # noqa: F401
from tflo import Absent


def stream(length, seed=0):
    """Records of a busy key and a rare one, with equal times, pauses and absent values."""
    rng, records, ts = random.Random(seed), [], -150
    for _ in range(length):
        ts += rng.choice([0, 0, 1, 1, 1, 2, 3]) if rng.random() < 0.97 else 25
        record = {"k": rng.choice("aaaaaab"), "ts": ts, "y": rng.gauss(0, 1)}
        x = rng.gauss(0, 10) if rng.random() < 0.95 else None
        records.append(record | {"x": x, "tag": rng.choice("pqrs")})
    return records


RECORDS = stream(300)
CUTS = [1, 110, 171]


def compiled(outputs, *arguments):
    def build(t):
        t.timestamp("ts", unit="ms")
        return outputs(t, *arguments)

    return tflo.compile(build, key="k")


def fed(graph, records):
    return [row for record in records for row in graph.push(record)]


def migrated(old, new):
    """Move the state, and check that the new graph's own snapshot restores as well."""
    new.restore(old.snapshot(), migrate=True)
    new.restore(new.snapshot())
    return new


def close_to(expected):
    return pytest.approx(expected, rel=1e-9, abs=1e-9) if type(expected) is float else expected


class Form(NamedTuple):
    """A sliding window. Its durations are in milliseconds."""

    length: int
    is_timed: bool = True
    closed: str | None = None
    delay: int = 0
    resolution: int = 0

    def of(self, statistic, *others, **options):
        spans = {"delay": self.delay, "resolution": self.resolution}
        options |= {name: f"{span}ms" for name, span in spans.items() if span}
        options |= {"closed": self.closed} if self.closed else {}
        return statistic(*others, f"{self.length}ms" if self.is_timed else self.length, **options)

    def can_hold(self, then, now):
        """Whether a sample of the time `then` is not too old for the window at `now`."""
        start = now - self.delay - self.length
        if self.resolution:
            return then >= start - start % self.resolution
        return then >= start if self.closed else then > start

    def serves(self, new):
        if self.resolution or self.is_timed != new.is_timed:
            return self == new
        return self._reach() >= new._reach()

    def _reach(self):
        return self.length + self.delay + self.resolution, self.is_timed and bool(self.closed)


FORMS = [
    Form(4, is_timed=False),
    Form(9, is_timed=False),
    Form(9, is_timed=False, closed="left"),
    Form(12),
    Form(40),
    Form(40, closed="both"),
    Form(40, closed="left"),
    Form(25, delay=15),
    Form(10, delay=5, closed="left"),
    Form(33, resolution=7),
    Form(34, resolution=7),
]
PAIRS = list(itertools.product(range(len(FORMS)), repeat=2))


def one_form_each(t):
    """Each window has an input of its own, so it is the only donor for that input."""
    return {f"old {n}": form.of((t.prop("x") + n).max) for n, form in enumerate(FORMS)}


def every_form_of_each(t):
    outputs = {}
    for old, new in PAIRS:
        x = t.prop("x") + old
        for name in ("sum", "std", "min"):
            outputs[f"{name} {old} {new}"] = FORMS[new].of(getattr(x, name))
    return outputs


@functools.cache
def whole_run(outputs):
    return fed(compiled(outputs), RECORDS)


@pytest.mark.parametrize("cut", CUTS)
def test_every_pair_of_forms_is_right_at_once_or_warming_up_until_it_is(cut):
    old, latest = compiled(one_form_each), RECORDS[cut - 1]["ts"]
    fed(old, RECORDS[:cut])
    new = compiled(every_form_of_each)
    words = new.compare(old.snapshot())
    rows = fed(migrated(old, new), RECORDS[cut:])
    alone = fed(compiled(every_form_of_each), RECORDS[cut:])
    whole = whole_run(every_form_of_each)[cut:]
    for name, word in words.items():
        donor, form = (FORMS[int(n)] for n in name.split()[1:])
        assert word == ("rebuilt" if donor.serves(form) else "fresh"), name
        expected = whole if word == "rebuilt" or form.is_timed else alone
        for row, wanted, record in zip(rows, expected, RECORDS[cut:], strict=True):
            waits = word == "fresh" and form.is_timed and form.can_hold(latest, row.ts)
            is_held_back = waits and record["x"] is not None
            value = Absent.WarmingUp if is_held_back else close_to(wanted.value[name])
            assert row.value[name] == value, (name, row.ts)
    assert_no_leak(new)


def donors(t):
    x, y, tag = t.prop("x"), t.prop("y"), t.field("tag")
    return {
        "timed": x.lag("40ms"),
        "counted": x.slope(9, per="1ms"),
        "pairs": x.cov(y, "40ms"),
        "labels": tag.first("40ms"),
        "last labels": tag.first(9),
        "filtered": x.max("40ms", where=y > 0),
    }


def other_statistics(t):
    x, y, tag = t.prop("x"), t.prop("y"), t.field("tag")
    return {
        "lag": x.lag("12ms"),
        "count lag": x.lag(9),
        "shorter count lag": x.lag(4),
        "median": x.median("30ms"),
        "slope": x.slope("20ms"),
        "count slope": x.slope(5, per="1ms"),
        "corr": x.corr(y, "20ms"),
        "n_unique": tag.n_unique("10ms"),
        "label lag": tag.lag(3),
        "label buckets": tag.count("20ms", resolution="5ms"),
        "filtered": x.max("20ms", where=y > 0),
        "warmup": x.max("20ms", warmup="40ms"),
    }


@pytest.mark.parametrize("cut", CUTS)
def test_lags_pairs_labels_and_options_are_rebuilt(cut):
    old, new = compiled(donors), compiled(other_statistics)
    fed(old, RECORDS[:cut])
    assert set(new.compare(old.snapshot()).values()) == {"rebuilt"}
    rows = fed(migrated(old, new), RECORDS[cut:])
    for row, wanted in zip(rows, whole_run(other_statistics)[cut:], strict=True):
        assert row.value == {name: close_to(value) for name, value in wanted.value.items()}
    assert_no_leak(new)


def plain_windows(t):
    return {"timed": t.prop("x").max("40ms"), "counted": t.prop("x").max(9)}


def beyond_the_samples(t):
    x = t.prop("x")
    return {
        "lag": x.lag("40ms"),
        "slope": x.slope(5, per="1ms"),
        "warmup": x.max("20ms", warmup="90ms"),
        "count warmup": x.max(4, warmup="30ms"),
    }


def test_what_needs_more_than_the_saved_samples_is_fresh_and_never_wrong():
    old, new, cut = compiled(plain_windows), compiled(beyond_the_samples), 110
    fed(old, RECORDS[:cut])
    assert set(new.compare(old.snapshot()).values()) == {"fresh"}
    rows, whole = fed(migrated(old, new), RECORDS[cut:]), whole_run(beyond_the_samples)[cut:]
    for row, wanted in zip(rows, whole, strict=True):
        for name, value in row.value.items():
            assert value is Absent.WarmingUp or value == close_to(wanted.value[name]), name
    assert Absent.WarmingUp not in rows[-1].value.values()


def test_a_peek_waits_as_a_record_does_even_for_a_new_key():
    def longer(t):
        return t.prop("x").count("50ms")

    old = compiled(plain_windows)
    old.push({"k": "a", "ts": 100, "x": 1.0})
    new = migrated(old, compiled(longer))
    for key in "az":
        assert new.peek({"k": key, "ts": 149, "x": 1.0}).value is Absent.WarmingUp
        assert new.peek({"k": key, "ts": 149}).value is Absent.WarmingUp
        assert new.peek({"k": key, "ts": 150, "x": 1.0}).value == 1
        assert new.peek({"k": key, "ts": 150}).value == 0


@tflo.operator
def refusing(y: float) -> float:
    if y > 100:
        raise ValueError("y is too large.")
    return y


CLOSING = {
    "tumbling": lambda x: x.tumbling("30ms", offset="7ms"),
    "hopping": lambda x: x.tumbling("30ms", every="10ms"),
    "session": lambda x: x.session_tumbling("6ms", "40ms"),
}
READERS = [("std", "first"), ("median", "first", "std")]


def closing(t, kind, names):
    """The statistics of one window, its summary, and a node that can raise."""
    window = CLOSING[kind](t.prop("x"))
    outputs = {name: getattr(window, name)() for name in names}
    return outputs | {"window": window, "checked": refusing(t.prop("y"))}


def closed_windows(graph, records):
    """Each window's results. Before every record, another is refused and rolled back."""
    rows = []
    for record in records:
        rows += graph.advance(record["ts"])
        with pytest.raises(ValueError, match="too large"):
            graph.push(record | {"x": 1e6, "y": 101.0})
        rows += graph.push(record)
    return results_of(rows)


def results_of(rows):
    ticks = (row for row in rows if row.value["window"] is not None)
    return {(row.key, row.value["window"].start): row.value for row in ticks}


@pytest.mark.parametrize("kind", CLOSING)
@pytest.mark.parametrize("order", [(0, 1, 0), (1, 0, 1)])
def test_a_closing_window_gains_and_loses_statistics(kind, order):
    whole = results_of(fed(compiled(closing, kind, READERS[1]), RECORDS))
    for cuts in [(100, 103), (110, 171), (9, 10)]:
        graph, seen = None, []
        for readers, (start, stop) in zip(order, itertools.pairwise([0, *cuts, 300]), strict=True):
            new = compiled(closing, kind, READERS[readers])
            graph = migrated(graph, new) if graph else new
            for (key, began), results in closed_windows(graph, RECORDS[start:stop]).items():
                seen.append((key, began))
                expected = {name: whole[key, began][name] for name in results}
                if "median" in results and start and began <= RECORDS[start - 1]["ts"]:
                    expected["median"] = None
                assert results == expected
            assert_no_leak(graph)
        assert sorted(seen) == sorted(whole)


def test_a_new_summary_and_a_new_fold_skip_only_the_open_window():
    def outputs(t, is_new):
        window = t.prop("x").tumbling("10ms")
        return {"sum": window.sum()} | ({"std": window.std(), "all": window} if is_new else {})

    records = [{"k": "a", "ts": ts, "x": float(ts)} for ts in (1, 3, 5, 10, 12, 20)]
    old = compiled(outputs, False)
    fed(old, records[:2])
    first, second = (row.value for row in fed(migrated(old, compiled(outputs, True)), records[2:]))
    assert first == {"sum": 9, "std": None, "all": None}
    assert (second["sum"], second["std"], second["all"].mean) == (22, close_to(2**0.5), 11)


@pytest.mark.parametrize("kind", CLOSING)
def test_a_fresh_closing_window_gives_no_row_for_a_window_that_was_open(kind):
    old, cut = compiled(plain_windows), 110
    fed(old, RECORDS[:cut])
    results = results_of(fed(migrated(old, compiled(closing, kind, READERS[1])), RECORDS[cut:]))
    alone = results_of(fed(compiled(closing, kind, READERS[1]), RECORDS[cut:]))
    latest = RECORDS[cut - 1]["ts"]
    assert results == {
        (key, start): value
        for (key, start), value in alone.items()
        if start > latest + 6 * (kind == "session")
    }


def test_a_window_over_a_fresh_tumbling_window_waits_for_both():
    def outputs(t):
        return t.prop("x").tumbling("10ms").sum().count("30ms")

    records = [{"k": "a", "ts": ts, "x": 1.0} for ts in range(70)]
    old = compiled(plain_windows)
    fed(old, records[:14])
    rows = fed(migrated(old, compiled(outputs)), records[14:])
    waiting = [(30, Absent.WarmingUp), (40, Absent.WarmingUp)]
    assert [(row.ts, row.value) for row in rows] == [*waiting, (50, 3), (60, 3)]


def detectors(t, level):
    x = t.prop("x")
    return {
        "cross": x.cross(level),
        "hysteresis": x.hysteresis(on=level + 1, off=level),
        "band": x.band(level, level + 1),
        "glitch": x.glitch(level, "2ms"),
        "runt": x.runt(level, level + 1),
        "pulse_width": x.pulse_width(level, "1ms", "9ms"),
    }


def test_a_detector_with_new_levels_remembers_its_side():
    records = [{"k": "a", "ts": ts, "x": x} for ts, x in enumerate([0.0, 9.0, 9.0, 0.0])]
    old, new = compiled(detectors, 3), compiled(detectors, 5)
    fed(old, records[:3])
    assert set(new.compare(old.snapshot()).values()) == {"kept"}
    (row,) = fed(migrated(old, new), records[3:])
    assert None not in row.value.values()
    assert row == fed(compiled(detectors, 5), records)[-1]


def test_a_fresh_silence_counts_from_the_snapshot_for_every_key():
    old = compiled(plain_windows)
    fed(old, [{"k": "a", "ts": 0, "x": 1.0}, {"k": "b", "ts": 100, "x": 1.0}])
    new = migrated(old, compiled(lambda t: t.prop("x").silence("10ms")))
    assert new.advance(110) == []
    assert sorted((row.key, row.ts) for row in new.advance(111)) == [("a", 110), ("b", 110)]
