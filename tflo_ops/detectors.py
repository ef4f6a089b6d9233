"""Detectors: events that tick when a signal does something. "Above" means at or above."""

import enum
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tflo.compiler.kernel import Kernel, State, operator
from tflo.compiler.kernel_function import KernelFunction
from tflo.compiler.return_types import Nanoseconds, Time
from tflo.compiler.site import Site
from tflo.durations import nanoseconds
from tflo.engine.state import NEVER, NO_TIME, later
from tflo.engine.timers import Alarm
from tflo.native.jit import native
from tflo.plan.arguments import number_argument
from tflo.plan.node import Expression, Node, Span
from tflo_ops import pointwise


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
    """How a detector classified a pulse."""

    Valid = 0
    Glitch = 1
    Runt = 2
    TooShort = 3
    TooLong = 4


class Pulse(NamedTuple):
    """A pulse lasts from a rising crossing to the next sample below the level."""

    kind: PulseKind
    start: Time
    width: Nanoseconds
    peak: float


@operator(state={"side": 0})
def cross(state: State, x: float, level: float, rising: bool, falling: bool) -> Cross | None:
    # The side is 1 above the level, -1 below it, and 0 before the first sample.
    was, state.side = state.side, 1 if x >= level else -1
    if was * state.side < 0 and (rising if was < 0 else falling):
        return Cross.Rising if was < 0 else Cross.Falling
    return None


@native
def _switch(state: State) -> Cross:
    state.on = not state.on
    return Cross.Rising if state.on else Cross.Falling


@operator(state={"on": False})
def hysteresis(state: State, x: float, on: float, off: float) -> Cross | None:
    if x < off if state.on else x >= on:
        return _switch(state)
    return None


_NO_ZONE, _UNDER, _INSIDE, _OVER = range(4)


@operator(state={"zone": _NO_ZONE})
def band(state: State, x: float, low: float, high: float) -> Band | None:
    was, state.zone = state.zone, _UNDER if x < low else _OVER if x > high else _INSIDE
    if was in (_NO_ZONE, state.zone):
        return None
    return Band.ExitedLow if x < low else Band.ExitedHigh if x > high else Band.Entered


_PULSE = {"below": False, "start": NO_TIME, "peak": 0.0}


@native
def _ended_pulse(state: State, ts: int, x: float, level: float) -> int:
    """Track the current pulse. Returns its start if this sample ends it, else `NO_TIME`."""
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


# A migration keeps a detector's state if only these arguments have changed.
cross.levels = glitch.levels = pulse_width.levels = (1,)
hysteresis.levels = band.levels = runt.levels = (1, 2)


PARKED = NEVER - 2
"""When a fleet's silence timer is due, which no event time reaches."""


class _Silence(Kernel):
    """A kernel whose alarm a migration sets, so that a key which never returns is reported."""

    def __init__(self, function: Callable[..., None]) -> None:
        super().__init__(function, {}, None)

    def _argument_code(self, site: Site, function: KernelFunction) -> dict[str, str]:
        code = super()._argument_code(site, function)
        # A fleet measures silence by arrival, so its runner fires the alarm, and event time never.
        return code | {"duration": site.argument(PARKED)} if site.options.is_fleet else code

    def fresh_state(self, node: Node, since: int, order: Any) -> Mapping[str, Any]:
        duration = node.args[1]
        assert isinstance(duration, Span)
        # As `Alarm.set` would: it fires once the watermark is past the end of the duration.
        return {
            "timers.due": min(since + duration.nanoseconds + 1, NEVER - 2),
            "timers.order": order,
        }


@_Silence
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


@operator(state={"on": False})
def alarm(
    state: State,
    ts: int,
    alarm: Alarm,
    condition: float,
    after: Nanoseconds,
    clear_after: Nanoseconds,
) -> Cross | None:
    wait = clear_after if state.on else after
    if (condition != 0) == state.on:
        alarm.clear()
    elif wait == 0:
        return _switch(state)
    elif not alarm.is_set():
        alarm.set(later(ts, wait))
    return None


@alarm.on_timer
def _outlasted(state: State) -> Cross:
    return _switch(state)


def alarm_of(x: Expression, after: object, clear_after: object) -> Node:
    """Check the arguments of `Expr.alarm`, and build its node."""
    test = pointwise.condition(x, "alarm")
    waits = [
        0 if wait is None else nanoseconds(wait, name, zero=True)
        for name, wait in {"after": after, "clear_after": clear_after}.items()
    ]
    if not any(waits):  # It needs no timer, and so neither times nor a watermark.
        return hysteresis.node(test, 1.0, 1.0)
    return alarm.node(test, *map(Span, waits))


def check_levels(name: str, **bounds: object) -> None:
    """Check two levels, of which the first must not be above the second."""
    low, high = (number_argument(bound, name) for bound in bounds.values())
    if isinstance(low, float) and isinstance(high, float) and low > high:
        raise ValueError(f"{name} needs {' <= '.join(bounds)}, but got {low} and {high}.")


def pulse_width_of(x: Expression, level: object, min_width: object, max_width: object) -> Node:
    """Check the arguments of `Expr.pulse_width`, and build its node."""
    least = nanoseconds(min_width, "min_width", zero=True)
    most = nanoseconds(max_width, "max_width")
    if least > most:
        raise ValueError(
            f"pulse_width needs min_width <= max_width, but got {min_width} and {max_width}."
        )
    numbers = (number_argument(number, "pulse_width") for number in (x, level))
    return pulse_width.node(*numbers, Span(least), Span(most))
