"""Takes the wording of errors from the Python code that raises them, for the wrapper to use."""

from collections.abc import Callable
from typing import Any

from tflo.adapters import look_alikes, record_errors
from tflo.adapters.plain_numbers import plain_number
from tflo.engine.python_values import EXACT_UP_TO, plain
from tflo.engine.state import BROKEN, BUSY, FLUSHED
from tflo.execution.turns import REFUSALS
from tflo.plan.plan import Plan


class _Blank:
    """Leaves `{}` where a message would show a value."""

    def __repr__(self) -> str:
        return "{}"


def reason_for(function: Callable[..., object], *arguments: object) -> str:
    """The message with which a function refuses some arguments."""
    try:
        function(*arguments)
    except (TypeError, ValueError) as error:
        return str(error)
    raise AssertionError(f"{function} took {arguments}.")


def wording_of(plan: Plan) -> dict[str, Any]:
    """The entry `wording` of a graph's manifest."""
    refusals = [record_errors.refusals_of(plan, is_lookup) for is_lookup in (False, True)]
    push, peek = (
        [[kind.__name__, what, f"{hint} {advice}"] for kind, what, hint, advice in each]
        for each in refusals
    )
    return {
        "order": push,
        "peekOrder": peek,
        "keyTitle": ", ".join(plan.key_titles),
        "busy": REFUSALS[BUSY],
        "broken": REFUSALS[BROKEN],
        "flushed": REFUSALS[FLUSHED],
        "number": reason_for(plain_number, []),
        "textAsNumber": reason_for(plain_number, ""),
        "inexact": reason_for(plain_number, EXACT_UP_TO + 1, False),
        "key": reason_for(plain, 0.5, True),
        "label": reason_for(plain, 0.5),
        "roundedId": reason_for(plain, float(EXACT_UP_TO)),
        "keyTwin": look_alikes.key_reason(_Blank()),
        "labelTwin": look_alikes.label_reason(_Blank()),
    }
