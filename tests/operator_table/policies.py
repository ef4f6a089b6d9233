"""The rows of the policies. Each filters x by the same rule, in its own language."""

from dataclasses import replace

from tests.operator_table.steps import step
from tflo import Absent


def above_one(record):
    return record.x is not None and record.x > 1


def policy(name, condition):
    row = step(name, lambda samples: samples[-1][1] if samples[-1][1] > 1 else Absent.FilteredOut)
    return replace(row, build=lambda t: t.prop("x").filter(condition(t)))


CEL = policy("cel", lambda t: t.cel("x != null && x > 1"))
TEST = policy("test", lambda t: t.test(above_one))
REGO = policy("rego", lambda t: t.rego("package p\nallow if input.x > 1", "data.p.allow"))
"""Too slow for the generic checks' long streams, so test_policies.py checks it on a short one."""
