"""Makes the same calls on a graph in Python and on its export in Node.

A call is a tuple of a method's name and its arguments. "reload" goes on in a new graph, from a
snapshot. Results are plain data, and an error is a dict of its class's name and its message.
"""

import base64
import enum
import json
import math
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import tflo
from tflo_cep import Match

EPOCH, MILLISECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(milliseconds=1)
READERS = {
    "float": float,
    "int": int,
    "time": lambda ms: EPOCH + ms * MILLISECOND,
    "bytes": base64.b64decode,
    "absent": lambda name: tflo.Absent[name],
}


class Code(NamedTuple):
    """A JavaScript expression, which sees the module's exports."""

    source: str


def written(value):
    match value:
        case Code():
            return {"$": "code", "is": value.source}
        case dict():
            return {name: written(item) for name, item in value.items()}
        case list() | tuple():
            return list(map(written, value))
        case float() if not math.isfinite(value):
            return {"$": "float", "is": json.dumps(value)}
        case int() if abs(value) >= 2**53:
            return {"$": "int", "is": str(value)}
        case datetime():
            return {"$": "time", "is": (value - EPOCH) / MILLISECOND}
        case bytes():
            return {"$": "bytes", "is": base64.b64encode(value).decode()}
    return value


def read(entries):
    return READERS[entries["$"]](entries["is"]) if "$" in entries else entries


def scripts_in_node(folder, scripts):
    """The results of each script, which has `calls`, and may have `options` and a `pattern`."""
    done = subprocess.run(
        ["node", Path(__file__).with_name("calls.mjs"), folder],
        input=json.dumps(written(scripts)),
        capture_output=True,
        encoding="utf-8",
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    # JavaScript prints a large float as an int would be printed, but rounds its digits.
    return json.loads(done.stdout, object_hook=read, parse_int=float)


def in_node(folder, calls, **options):
    return scripts_in_node(folder, [{"calls": calls, "options": options}])[0]


def plain(value):
    """A result of Python's in the form that JavaScript gives."""
    match value:
        case tflo.Absent():
            return value
        case enum.Enum():
            return value.name
        case Match():
            names = ("name", "key", "start", "end", "positions", "measures")
            records = [dict(record) for record in value.all()]
            return plain({name: getattr(value, name) for name in names} | {"records": records})
        case tuple() if hasattr(value, "_fields"):
            return plain(value._asdict())
        case list() | tuple():
            return list(map(plain, value))
        case timedelta():
            return value / MILLISECOND
        case Exception():
            return {"error": type(value).__name__, "message": str(value)}
    if hasattr(value, "items"):
        return {name: plain(item) for name, item in value.items()}
    return value


def in_python(job, calls):
    graph, results = job.compiled(), []
    for name, *values in calls:
        try:
            if name == "reload":
                saved, graph = graph.snapshot(), job.compiled()
                results.append(graph.restore(saved))
            else:
                results.append(getattr(graph, name)(*values))
        except tflo.TfloError as error:
            results.append(error)
    return plain(results)


def pushes(records):
    return [("push", record) for record in records]
