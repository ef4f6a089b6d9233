"""Detectors: events that tick when a signal does something. "Above" means at or above."""

import enum
from typing import NamedTuple

from tflo.compiler.kernel import State, operator
from tflo.compiler.return_types import Nanoseconds, Time
from tflo.durations import nanoseconds
from tflo.engine.state import NO_TIME, later
from tflo.engine.timers import Alarm
from tflo.native.jit import native
from tflo.plan.arguments import number_argument
from tflo.plan.node import Argument, Expression, Node, Span
from tflo_ops.pointwise import condition


class Cross(enum.Enum):
    """Which way a signal went through a level."""

    Rising = 0
    Falling = 1


class Band(enum.Enum):
    """How a signal moved against a band."""

    Entered = 0
    ExitedLow = 1
    ExitedHigh = 2


class PulseKind(enum.Enum):
    """What a detector made of a pulse."""

    Valid = 0
    Glitch = 1
    Runt = 2
    TooShort = 3
    TooLong = 4


class Pulse(NamedTuple):
    """From a rising crossing to the next sample below the level."""

    kind: PulseKind
    start: Time
    width: Nanoseconds
    peak: float


@operator(state={"side": 0})
def cross(state: State, x: float, level: float, rising: bool, falling: bool) -> Cross | None:
    was, state.side = state.side, 1 if x >= level else -1
    if was * state.side < 0 and (rising if was < 0 else falling):
        return Cross.Rising if was < 0 else Cross.Falling
    return None


@operator(state={"on": False})
def hysteresis(state: State, x: float, on: float, off: float) -> Cross | None:
    if x < off if state.on else x >= on:
        state.on = not state.on
        return Cross.Rising if state.on else Cross.Falling
    return None


@operator(state={"zone": 0})
def band(state: State, x: float, low: float, high: float) -> Band | None:
    was, state.zone = state.zone, 1 if x < low else 3 if x > high else 2
    if was in (0, state.zone):
        return None
    return Band.ExitedLow if x < low else Band.ExitedHigh if x > high else Band.Entered


_PULSE = {"below": False, "start": NO_TIME, "peak": 0.0}


@native
def _ended_pulse(state: State, ts: int, x: float, level: float) -> int:
    """Follow a pulse. If this sample ends it, give its start."""
    start: int = state.start
    if x < level:
        state.below, state.start = True, NO_TIME
        return start
    if state.below:
        state.below, state.start, state.peak = False, ts, x
    state.peak = max(state.peak, x)
    return NO_TIME


@operator(state=_PULSE)
def glitch(state: State, ts: int, x: float, level: float, min_width: Nanoseconds) -> Pulse | None:
    start = _ended_pulse(state, ts, x, level)
    if start == NO_TIME:
        return None
    kind = PulseKind.Valid if ts - start >= min_width else PulseKind.Glitch
    return Pulse(kind, start, ts - start, state.peak)


@operator(state=_PULSE)
def runt(state: State, ts: int, x: float, low: float, high: float) -> Pulse | None:
    start = _ended_pulse(state, ts, x, low)
    if start == NO_TIME:
        return None
    kind = PulseKind.Valid if state.peak >= high else PulseKind.Runt
    return Pulse(kind, start, ts - start, state.peak)


@operator(state=_PULSE)
def pulse_width(
    state: State,
    ts: int,
    alarm: Alarm,
    x: float,
    level: float,
    min_width: Nanoseconds,
    max_width: Nanoseconds,
) -> Pulse | None:
    if state.below and x >= level:
        alarm.set(later(ts, max_width))
    start = _ended_pulse(state, ts, x, level)
    if start == NO_TIME:
        return None
    alarm.clear()
    kind = PulseKind.Valid if ts - start >= min_width else PulseKind.TooShort
    return Pulse(kind, start, ts - start, state.peak)


@pulse_width.on_timer
def _too_long(state: State, max_width: Nanoseconds) -> Pulse:
    start, state.start = state.start, NO_TIME
    return Pulse(PulseKind.TooLong, start, max_width, state.peak)


@operator
def silence(ts: int, alarm: Alarm, x: float, duration: Nanoseconds) -> None:
    alarm.set(later(ts, duration))


@operator(state={"true": False})
def held(state: State, ts: int, alarm: Alarm, condition: float, duration: Nanoseconds) -> None:
    if not condition:
        alarm.clear()
    elif not state.true:
        alarm.set(later(ts, duration))
    state.true = condition != 0


@silence.on_timer
@held.on_timer
def _tick() -> bool:
    return True


def ordered(name: str, **bounds: object) -> list[Argument]:
    """Two levels, of which the first must not be above the second."""
    low, high = arguments = [number_argument(bound, name) for bound in bounds.values()]
    if isinstance(low, float) and isinstance(high, float) and low > high:
        raise ValueError(f"{name} needs {' <= '.join(bounds)}, but got {low} and {high}.")
    return arguments


def hysteresis_of(x: Expression, on: object, off: object) -> Node:
    """The node of `hysteresis`."""
    off_level, on_level = ordered("hysteresis", off=off, on=on)
    return hysteresis.node(number_argument(x, "hysteresis"), on_level, off_level)


def pulse_width_of(x: Expression, level: object, min_width: object, max_width: object) -> Node:
    """The node of `pulse_width`."""
    least, most = (
        nanoseconds(min_width, "min_width", zero=True),
        nanoseconds(max_width, "max_width"),
    )
    if least > most:
        raise ValueError(
            f"pulse_width needs min_width <= max_width, but got {min_width} and {max_width}."
        )
    numbers = (number_argument(number, "pulse_width") for number in (x, level))
    return pulse_width.node(*numbers, Span(least), Span(most))


def silence_of(x: Expression, duration: object) -> Node:
    """The node of `silence`, for a sample of any kind."""
    return silence.node(x.node, Span(nanoseconds(duration, "The duration of silence")))


def held_of(x: Expression, duration: object) -> Node:
    """The node of `held`."""
    return held.node(condition(x, "held"), Span(nanoseconds(duration, "The duration of held")))
