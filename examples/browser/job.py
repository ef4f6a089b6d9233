"""Finds rage clicks and abandoned forms in a web page's own events. From this folder:

    tflo export job.py -o out
    python -m http.server --bind 127.0.0.1

Then open http://127.0.0.1:8000/.
"""

import tflo
from tflo_cep import Pattern, rows

# Each control, and each form, is matched apart from the others.
options = {"key": "target"}


def build(t: tflo.Builder) -> dict[str, Pattern]:
    t.timestamp("ts", unit="ms")
    action = t.field("action")
    click, edit, submit = action == "click", action == "edit", action == "submit"

    rage_click = (
        Pattern("rage_click")
        .when(click, name="first")
        .then(click, name="again")
        .times(2)
        .within("1s")
        .after_match("skip_past_last")
    )
    # Each edit ends the attempt of the edit before it, so the wait counts from the last one.
    abandoned_form = (
        Pattern("abandoned_form")
        .when(edit, name="edit")
        .not_then(edit | submit)
        .within("10s")
        .measures(field=rows("edit").last(t.field("field")))
    )
    return {"rage_click": rage_click, "abandoned_form": abandoned_form}
