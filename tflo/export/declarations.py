"""Writes the TypeScript declarations of an exported graph's records and rows."""

import json
from collections.abc import Iterable
from typing import Any

Entry = dict[str, Any]
_FORMS = {"number": "number", "int": "number", "span": "number", "time": "Time", "label": "Label"}


def _object(fields: Iterable[tuple[str, str]], indent: str = "") -> str:
    lines = "".join(f"{indent}  {json.dumps(name)}: {kind};\n" for name, kind in fields)
    return f"{{\n{lines}{indent}}}"


def _value(kind: Entry, manifest: Entry) -> str:
    if "pattern" in kind:
        pattern = manifest["patterns"][kind["pattern"]]
        measures = _object(
            ((one["name"], _part(one, manifest)) for one in pattern["measures"]), "  "
        )
        return "unknown" if pattern["emit"] else f"Match<InputRecord, {measures}>"
    if "choices" in kind:
        return " | ".join(map(json.dumps, kind["choices"]))
    if kind["form"] == "object":
        return _object(((one["name"], _part(one, manifest)) for one in kind["fields"]), "  ")
    if kind["form"] in ("list", "lone"):
        item = _value(kind["fields"][0], manifest)
        return f"({item})[]" if kind["form"] == "list" else item
    return _FORMS[kind["form"]]


def _part(kind: Entry, manifest: Entry) -> str:
    is_always_there = kind.get("form") in ("time", "span", "int")
    return _value(kind, manifest) + " | Absent" * (not is_always_there)


def _record(port: Entry) -> str:
    fields: dict[Any, str] = {}
    for key in filter(None, [port["key"], *port["scopeKeys"]]):
        kind = "Label" if key["parts"] else "Key"
        fields |= {part.get("name"): f"{kind} | null" for part in key["parts"] or [key]}
    for one in port["inputs"]:
        kind = "Label" if one["isLabel"] else "number | bigint | boolean"
        fields[one.get("name")] = f"{kind} | null"
    if port["time"]:
        fields[port["time"].get("name")] = "Time"
    fields = {name: kind for name, kind in fields.items() if name and "." not in name}
    # A record may have other fields, which functions, matches and dotted names can read.
    return _object(fields.items()).removesuffix("}") + "  [other: string]: any;\n}"


def of_graph(manifest: Entry) -> str:
    """What follows the common declarations, for the graph with some manifest."""
    main, *sides = manifest["ports"]
    may_not_tick = " | null" * any(one["isEvent"] for one in manifest["outputs"])
    outputs = [(one["name"], _part(one, manifest) + may_not_tick) for one in manifest["outputs"]]
    forms = {
        None: outputs[0][1],
        "object": _object(outputs),
        "array": f"[{', '.join(kind for _, kind in outputs)}]",
    }
    functions = _object((name, "(...values: any[]) => unknown") for name in manifest["functions"])
    options = f": Options & {{ functions: {functions} }}" if manifest["functions"] else "?: Options"
    return f"""
export type InputRecord = {_record(main)};

export type Sources = {_object((port["source"], _record(port)) for port in sides)};

export type Value = {forms[manifest["container"]]};

/** Gives a new graph with no state. */
export function load(options{options}): Promise<Graph<InputRecord, Value, Sources>>;
"""
