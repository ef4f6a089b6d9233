"""The graph behind `tflo export --patterns`, whose pattern and options JavaScript overwrites."""

import ctypes
from typing import Any

from tflo.durations import UNITS
from tflo.export.manifest import Manifest
from tflo.graph import describe
from tflo.options import OutOfOrderPolicy
from tflo.plan.plan import Plan
from tflo.plan.triggers import Clock
from tflo_cep.matcher.state import MOST_STEPS, Rule
from tflo_cep.pattern import Pattern
from tflo_cep.shapes import LINKS, SKIPS

_SHAPE = (
    *("rules", "count", "starts", "within", "timed_steps", "skip", "limit", "per_record"),
    *("gives_timeouts", "closures", "attempt_closures"),
)
_OPTIONS = ("buffers", "drops_late", "delay", "ttl", "keyed", "clock")


def key(record: Any) -> None:
    """Stands for the key of a pattern that is built in JavaScript."""


def time(record: Any) -> None:
    """Stands for its timestamp."""


def condition(record: Any) -> None:
    """Stands for its conditions and its `emit`."""


def template() -> Plan:
    """A plan that has all the state which any of the builder's options needs."""
    pattern = Pattern("pattern").timestamp(time, "ms").when(condition).within("1s").emit(condition)
    policy = OutOfOrderPolicy.Buffer("1s")
    return describe(lambda t: pattern, {"key": key, "policy": policy, "ttl": "1s", "version": ""})


def builder_entries(manifest: Manifest) -> dict[str, Any]:
    """What the builder needs to know to write a pattern into the template's memory."""
    (bound,), image, core = manifest.patterns.values(), manifest.image, manifest.machine.core
    at = {name: image.at(bound.tables, f"shape.{name}") for name in _SHAPE}
    at["always"] = image.at(bound.tables, "always")
    at |= {name: image.at(core, name) for name in _OPTIONS}
    at["blocks"] = image.at(core, "blocks.count")
    return {
        "at": at,
        "clocks": [int(Clock.WITHIN_STEP), int(Clock.SHARED)],
        "ruleSize": ctypes.sizeof(Rule),
        "links": LINKS,
        "skips": list(SKIPS[:3]),
        "units": UNITS,
        "mostSteps": MOST_STEPS,
    }
