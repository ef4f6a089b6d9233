"""Calendar windows, against a scan of the local clock and against Polars."""

import bisect
import functools
import itertools
import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

import tflo
from tflo.calendars import zones
from tflo_ops.closing.schedules import Schedule

MINUTE, HOUR, DAY = 60, 3600, 86_400
CHANGES = [
    ("America/New_York", "2026-03-08"),
    ("America/New_York", "2026-11-01"),
    ("America/New_York", "2250-11-03"),
    ("Australia/Lord_Howe", "2026-04-05"),
    ("Australia/Lord_Howe", "2026-10-04"),
    ("America/Santiago", "2026-04-05"),
    ("America/Santiago", "2026-09-06"),
    ("America/Havana", "2026-03-08"),
    ("America/Havana", "2026-11-01"),
    ("Asia/Kathmandu", "1986-01-01"),
    ("Pacific/Apia", "2011-12-30"),
    ("Pacific/Kwajalein", "1969-09-30"),
    ("America/St_Johns", "2006-10-29"),
]


def seconds_at(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp())


@functools.cache
def clock_around(tz, day):
    """Each minute of the days around a change, and the seconds that local clocks then show."""
    minutes = range(seconds_at(day) - 12 * DAY, seconds_at(day) + 12 * DAY, MINUTE)
    offsets = (datetime.fromtimestamp(ts, ZoneInfo(tz)).utcoffset() for ts in minutes)
    return minutes, [ts + int(o.total_seconds()) for ts, o in zip(minutes, offsets, strict=True)]


def daily_windows(tz, day, size, every=None, offset=0):
    minutes, shown = clock_around(tz, day)
    highest = list(itertools.accumulate(shown, max))

    def first_instant(local_day):
        return minutes[bisect.bisect_left(highest, local_day * DAY + offset)]

    days = range(shown[0] // DAY + 1, shown[-1] // DAY - size - 1)
    # Of windows that a skipped day gives the same start, the last one counts.
    bounds = {first_instant(d): first_instant(d + size) for d in days if d % (every or size) == 0}
    return [(start, end) for start, end in bounds.items() if start < end]


def clock_starts(tz, day, every, offset=0):
    minutes, shown = clock_around(tz, day)
    steps = zip(minutes[1:], shown, shown[1:], strict=False)
    return [
        ts
        for ts, before, now in steps
        if (now - offset) % every == 0 or (now - offset) // every > (before - offset) // every
    ]


def samples_around(day, count=700):
    rng, middle = random.Random(day), seconds_at(day)
    near = (middle + 15 * MINUTE * rng.randint(-3 * 96, 3 * 96) for _ in range(count))
    return sorted(ts - rng.choice([0, 0, 1, 500]) for ts in near)


def counted(times, tz, size, **options):
    def build(t):
        t.timestamp("ts", unit="s", tz=tz)
        return t.prop("x").tumbling(size, **options)

    frame = {"ts": np.array(times), "x": np.ones(len(times))}
    result = tflo.compile(build).run(frame, flush=True)
    return list(zip(*(result[name].tolist() for name in ("start", "end", "count")), strict=True))


def expected(times, windows, empty=False):
    counts = (
        (a, b, bisect.bisect_left(times, b) - bisect.bisect_left(times, a)) for a, b in windows
    )
    return [w for w in counts if w[2] or (empty and times[0] < w[1] and w[0] <= times[-1])]


@pytest.mark.parametrize(("tz", "day"), CHANGES)
@pytest.mark.parametrize(
    ("size", "every", "minutes"),
    [(1, 1, 0), (1, 1, 17 * 60), (1, 1, 90), (1, 1, 150), (2, 2, 0), (3, 1, 0), (1, 2, 0)],
)
def test_days_run_from_first_instant_to_first_instant(tz, day, size, every, minutes):
    windows = daily_windows(tz, day, size, every, minutes * MINUTE)
    options = {"every": f"{every}d", "offset": f"{minutes}m"}
    for times, empty in [(samples_around(day), False), (samples_around(day, 3), True)]:
        found = counted(times, tz, f"{size}d", empty=empty, **options)
        assert found == expected(times, windows, empty)


@pytest.mark.parametrize(("tz", "day"), CHANGES)
@pytest.mark.parametrize(("size", "offset"), [(15, 0), (60, 0), (60, 20), (120, 0), (480, 360)])
def test_parts_of_a_day_follow_the_local_clock(tz, day, size, offset):
    windows = list(itertools.pairwise(clock_starts(tz, day, size * MINUTE, offset * MINUTE)))
    for times, empty in [(samples_around(day), False), (samples_around(day, 3), True)]:
        found = counted(times, tz, f"{size}m", offset=f"{offset}m", empty=empty)
        assert found == expected(times, windows, empty)


@pytest.mark.parametrize(("tz", "day"), CHANGES)
def test_an_elapsed_size_counts_from_a_local_start(tz, day):
    times = samples_around(day)
    hourly = [(start, start + DAY) for start in clock_starts(tz, day, HOUR)]
    assert counted(times, tz, "24h", every="1h") == expected(times, hourly)
    opens = [start for start, _ in daily_windows(tz, day, 1, offset=570 * MINUTE)]
    sessions = [(start, start + 390 * MINUTE) for start in opens]
    assert counted(times, tz, "6h30m", every="1d", offset="9h30m") == expected(times, sessions)


@pytest.mark.parametrize("size", ["24h", timedelta(days=1), "7h"])
def test_elapsed_windows_ignore_the_zone(size):
    times = samples_around("2026-03-08")
    assert counted(times, "America/New_York", size) == counted(times, None, size)


@pytest.mark.parametrize("tz", ["UTC", "Europe/Vienna", "Asia/Kathmandu", "Australia/Lord_Howe"])
@pytest.mark.parametrize("size", ["1d", "3d", "1w", "2w", "1mo", "5mo", "1q", "1y", "2y"])
def test_windows_equal_those_of_polars(tz, size):
    # These are after 1986, since Polars raises an error for a month whose midnight was skipped.
    times = np.sort(np.random.default_rng(0).integers(7 * 10**8, 2 * 10**9, 5000))
    local = pl.from_epoch(pl.Series(times)).dt.replace_time_zone("UTC").dt.convert_time_zone(tz)
    starts = local.dt.truncate(size).dt.epoch("s").value_counts().sort("")
    assert [(start, count) for start, _, count in counted(times, tz, size)] == starts.rows()


def bounds_of(moment, size, **options):
    found = counted([seconds_at(moment)], "Europe/Vienna", size, **options)
    vienna = ZoneInfo("Europe/Vienna")
    return [[f"{datetime.fromtimestamp(ts, vienna):%F %H}" for ts in w[:2]] for w in found]


def test_months_take_offsets_and_hop():
    assert bounds_of("2026-02-10", "1y", offset="1q") == [["2025-04-01 00", "2026-04-01 00"]]
    assert bounds_of("2026-04-10", "1mo", offset="14d") == [["2026-03-15 00", "2026-04-15 00"]]
    assert bounds_of("2026-03-10", "1mo", offset="-6h") == [["2026-02-28 18", "2026-03-31 18"]]
    assert bounds_of("2026-03-03", "1w", every="1mo") == [["2026-03-01 00", "2026-03-08 00"]]
    assert bounds_of("2026-03-10", "2mo", every="1mo") == [
        ["2026-02-01 00", "2026-04-01 00"],
        ["2026-03-01 00", "2026-05-01 00"],
    ]
    assert bounds_of("2026-03-10", "1w", offset="-1d") == [["2026-03-08 00", "2026-03-15 00"]]
    assert bounds_of("1969-12-31", "1w") == [["1969-12-29 00", "1970-01-05 00"]]


@pytest.mark.parametrize("size", ["1h", "1d", "1w", "1y"])
@pytest.mark.parametrize("tz", ["Pacific/Kiritimati", "Pacific/Pago_Pago"])
def test_the_ends_of_the_range_of_times_have_windows(size, tz):
    def build(t):
        t.timestamp("ts", unit="s", tz=tz)
        return t.prop("x").tumbling(size).count()

    frame = {"ts": np.array([-9_223_372_036, 0, 9_223_372_036]), "x": np.ones(3)}
    assert tflo.compile(build).run(frame, flush=True)["value"].tolist() == [1, 1, 1]


def daily(size="1d", tz=None, own=None):
    def build(t):
        t.timestamp("ts", unit="s", tz=tz)
        window = t.prop("x").tumbling(size, tz=own)
        return {"closed": window, "open": window.so_far().sum()}

    return tflo.compile(build)


def test_utc_has_the_fingerprint_of_no_zone():
    alike = [daily(), daily(tz="UTC"), daily(own="Etc/UTC"), daily("24h")]
    assert len({graph.fingerprint() for graph in alike}) == 1
    others = [daily(own="Europe/Vienna"), daily(own="Europe/Paris"), daily("1w"), daily("7d")]
    others += [daily("1mo"), daily("31d"), daily("1mo", own="Europe/Paris")]
    assert len({graph.fingerprint() for graph in [*alike, *others]}) == 1 + len(others)


@pytest.mark.parametrize("rules", ["America/Halifax", "America/Chicago"])
def test_a_snapshot_goes_on_under_updated_rules(rules, monkeypatch):
    noon = seconds_at("2026-06-10T16:00")
    later = [{"ts": noon + 20 * MINUTE * n, "x": 1} for n in range(1, 150)]
    old = daily(own="America/New_York")
    old.push({"ts": noon, "x": 1})
    whole = daily(own=rules)
    whole.push({"ts": noon, "x": 1})
    updated = zones.table_of(rules)
    monkeypatch.setattr(zones, "table_of", lambda name: updated)
    new = daily(own="America/New_York")
    new.restore(old.snapshot())
    assert [new.push(record) for record in later] == [whole.push(record) for record in later]


@pytest.mark.parametrize(
    ("size", "options", "message"),
    [
        ("1mo", {"every": "1d"}, "Months have no fixed length"),
        ("1d", {"offset": "1mo"}, "Months have no fixed length"),
        ("1d", {"every": "1h", "tz": "Europe/Vienna"}, 'as in "24h"'),
        *(
            (size, {}, "one whole number and one of the units d, w, mo, q and y")
            for size in ("1.5mo", "1M", "1 month", "1Y", "1Q", "1MS", "1.5D", "1y6mo")
        ),
        ("1mo", {"offset": "1mo14d"}, "offset is '1mo14d', but a calendar length"),
        ("0mo", {}, "longer than zero"),
        ("-1y", {}, "longer than zero"),
        ("200y", {}, "146 years"),
        ("0d", {}, "longer than zero"),
        (5, {"tz": "UTC"}, "tz= needs a duration"),
        (5, {"empty": True}, "empty= needs a duration"),
        (0, {}, "at least 1"),
    ],
)
def test_a_window_with_no_meaning_is_refused(size, options, message):
    def build(t):
        t.timestamp("ts")
        return t.prop("x").tumbling(size, **options)

    with pytest.raises(ValueError, match=message):
        tflo.compile(build)


@pytest.mark.parametrize(("theirs", "ours"), [("1D", "1d"), ("2 days", "2d"), ("1W", "1w")])
def test_days_and_weeks_as_pandas_spells_them_follow_the_calendar(theirs, ours):
    assert Schedule.of(theirs, None, theirs, None) == Schedule.of(ours, None, ours, None)


def test_a_sliding_window_refuses_months():
    with pytest.raises(ValueError, match="months and years have no fixed length"):
        tflo.Builder().prop("x").sum("1mo")


def test_an_offset_of_no_months_is_no_offset():
    def fingerprint(**options):
        def build(t):
            t.timestamp("ts")
            return t.prop("x").tumbling("1y", **options).sum()

        return tflo.compile(build).fingerprint()

    assert fingerprint(offset="0mo") == fingerprint()
