"""Closing windows and detectors for 1,000 keys, on frames and on Python records."""

from datetime import timedelta
from functools import partial
from typing import Any

import polars as pl
import pytest

import tflo
from benchmarks import event_jobs, loops
from benchmarks.data import jittered, readings, window_holding, with_numeric_time
from benchmarks.race import Race
from benchmarks.test_records import SOURCES

KEYS = 1_000
WINDOW = window_holding(100, KEYS)
# A key's gaps are exponential, so one in 20 is longer than GAP, and one in 150 than QUIET.
GAP = window_holding(3, KEYS)
QUIET = window_holding(5, KEYS)
DELAY = window_holding(100)
MICROSECOND = timedelta(microseconds=1)


@pytest.mark.headline
def test_sessions(race: Race, rows: int) -> None:
    job = event_jobs.keyed_sessions(readings(rows, KEYS), GAP)
    race(*job, rows=rows, target=2, answer=event_jobs.by_window)


@pytest.mark.headline
def test_tumbling(race: Race, rows: int) -> None:
    job = event_jobs.keyed_tumbling(readings(rows, KEYS), window_holding(20, KEYS))
    race(*job, rows=rows, target=2, answer=event_jobs.by_window)


@pytest.mark.headline
@pytest.mark.parametrize("order", ["sorted", "buffer_sorted", "buffer_jitter"])
def test_alarms(race: Race, rows: int, order: str) -> None:
    """The targets are 1.5 times the time of the z-score alone, and 3 times under Buffer."""
    frame = readings(rows, KEYS)
    source = jittered(frame, DELAY) if order == "buffer_jitter" else frame
    options = {} if order == "sorted" else {"policy": tflo.OutOfOrderPolicy.Buffer(DELAY)}
    ours = partial(event_jobs.alarms, source, WINDOW, QUIET, **options)
    alone = partial(event_jobs.zscores, frame, WINDOW)
    event_jobs.assert_right_alarms(ours(), alone(), QUIET)
    target = 1 / 3 if options else 1 / 1.5
    race(ours, {"z-score alone": alone}, rows=rows, target=target, answer=event_jobs.scores_of)


def session_means(t: tflo.Builder) -> tflo.Expr:
    t.timestamp("ts", unit="us")
    return t.prop("value").session_tumbling(inactivity_gap=GAP).mean()


def detectors(t: tflo.Builder) -> tuple[tflo.Expr, tflo.Expr]:
    t.timestamp("ts", unit="us")
    x = t.prop("value")
    return x.hysteresis(on=30, off=20), x.silence(QUIET)


RECORD_JOBS = {
    "sessions": (session_means, partial(loops.session_means, gap=GAP // MICROSECOND)),
    "detectors": (detectors, partial(loops.detectors, on=30, off=20, quiet=QUIET // MICROSECOND)),
}


def as_numbers(rows: Any) -> pl.DataFrame:
    """Rows as columns that can be compared: a session's mean, or which detector ticked."""
    codes = {(tflo.Cross.Rising, None): 1.0, (tflo.Cross.Falling, None): -1.0, (None, True): 0.0}
    cells = [(key % 9973, ts % 9973, codes.get(value, value)) for key, ts, value in rows]
    return pl.DataFrame(cells, ["key_digits", "ts_digits", "value"], orient="row")


@pytest.mark.interface
@pytest.mark.parametrize("feed", ["list", "generator"])
@pytest.mark.parametrize("job", RECORD_JOBS)
def test_record_events(race: Race, rows: int, job: str, feed: str) -> None:
    records = with_numeric_time(readings(rows // 4, KEYS)).to_dicts()
    source, (build, loop) = partial(SOURCES[feed], records), RECORD_JOBS[job]
    race(
        lambda: tflo.stream(source()).tflo_keyed("key", tflo.OutOfOrderPolicy.Error, build),
        {"Python loop": lambda: loop(source())},
        rows=len(records),
        answer=as_numbers,
    )
