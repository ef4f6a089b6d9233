"""Describes a message that a graph did not take, for its dead letter."""

from typing import Any

from tflo.adapters import output_words
from tflo.engine.state import NO_TIME
from tflo.plan.triggers import Clock
from tflo.runner.message_fields import key_of, time_of
from tflo.runner.runner import Runner


def key_in(runner: Runner, message: Any) -> Any:
    """A message's key, or None if it has none."""
    return key_of(runner.graph._machine.plan, message)


def explain_lateness(runner: Runner, message: Any) -> str:
    """Why the policy has dropped the message that was fed last."""
    machine = runner.graph._machine
    if (ts := time_of(machine.plan, message)) == NO_TIME:
        return "The record is late, since it has no time."
    style, core = output_words.style_of(machine), machine.core
    reason = f"The record is late: its time {style(ts)} is too far out of order for the policy."
    if core.clock == Clock.SHARED and core.latest != NO_TIME:
        reason += f" All keys share one watermark, and the latest time is {style(core.latest)}."
    return reason
