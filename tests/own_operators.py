"""Operators as a user would write them, for the tests and the processes that they start."""

import enum
import math
from typing import NamedTuple

import tflo
from tflo import Absent

MILLISECOND = 1_000_000
PAST, REACH, CANCEL = 0.0, 1.0, 2.0


@tflo.operator(state={"peak": -math.inf})
def drawdown(state, x: float) -> float:
    """How far x is below the highest value so far."""
    state.peak = max(state.peak, x)
    return state.peak - x


@tflo.operator(state={"total": 0, "odd": False})
def tally(x, state, step: int, down: bool) -> int:
    state.odd = not state.odd
    if state.odd:
        state.total += -step if down else step
    return state.total


@tflo.operator(state={"calls": 0})
def checked_root(state, x: float) -> float:
    state.calls += 1
    if x == 13:
        raise ValueError("thirteen is unlucky")
    if x < 0:
        return Absent.FilteredOut
    return math.sqrt(x) if x else math.inf


class Trend(enum.Enum):
    Up = 3
    Down = -1


class Move(NamedTuple):
    trend: Trend
    since: tflo.Time
    took: tflo.Nanoseconds
    size: float
    large: bool


@tflo.operator(state={"x": 0.0, "since": 0})
def moves(state, ts, x: float) -> Move | None:
    """Ticks when x changes."""
    size, since = x - state.x, state.since
    if size == 0:
        return None
    state.x, state.since = x, ts
    return Move(Trend.Up if size > 0 else Trend.Down, since, ts - since, size, abs(size) > 5)


@tflo.operator(state={"timer": 0})
def dwell(state, ts, timers, x: float, limit: float, hold: tflo.Nanoseconds) -> None:
    """Ticks with the x that went above the limit, once it has stayed there for longer than hold."""
    if x < limit:
        timers.cancel(state.timer)
        state.timer = 0
    elif state.timer == 0:
        state.timer = timers.schedule(ts + hold, x)


@dwell.on_timer
def _(payload: float) -> float | None:
    return payload


@tflo.operator(state={"latest": 0, "count": 0})
def reminders(state, ts, timers, delay: float, action: float) -> float | None:
    """Sets a timer that ticks with its number, or cancels the latest and ticks -1 if it could."""
    if action == CANCEL:
        return -1.0 if timers.cancel(state.latest) else None
    state.count += 1
    due = ts + int(delay) * MILLISECOND
    if action == REACH:
        state.latest = timers.schedule_on_reach(due, state.count)
    else:
        state.latest = timers.schedule(due, state.count)
    return None


@reminders.on_timer
def _(payload: int) -> float | None:
    return float(payload)


@tflo.operator(state={"timer": 0})
def watchdog(state, ts, timers, x: float, patience: tflo.Nanoseconds) -> None:
    timers.cancel(state.timer)
    state.timer = timers.schedule(ts + patience, x)


@watchdog.on_timer
def _(payload: float) -> float | None:
    if payload == 13:
        raise ValueError("thirteen is unlucky")
    return payload


@tflo.operator(state={"beats": 0})
def metronome(state, ts, alarm, x: float, period: int) -> None:
    """A positive x starts a beat every period of milliseconds, and any other stops it."""
    if x <= 0:
        alarm.clear()
    elif not alarm.is_set():
        alarm.set_on_reach(ts + period * MILLISECOND)


@metronome.on_timer
def _(state, ts, alarm, period) -> float | None:
    state.beats += 1
    alarm.set(ts + period * MILLISECOND)
    return float(state.beats)


@tflo.operator(state={"echoes": 0})
def echo(state, ts, timers, x: float) -> None:
    """Reschedules itself x times for the same instant, and then ticks."""
    timers.schedule(ts, x)


@echo.on_timer
def _(state, ts, timers, payload: float) -> float | None:
    if payload == 0:
        return float(state.echoes)
    state.echoes += 1
    timers.schedule(ts, payload - 1)
    return None
