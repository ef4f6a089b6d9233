"""Shows an OpenAPI document as one page that loads nothing and runs no script."""

import json
from html import escape
from typing import Any

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>tflo</title><style>
:root { color-scheme: light dark }
body { font: 16px/1.5 system-ui; max-width: 56rem; margin: 2rem auto; padding: 0 1rem }
h2 { font: bold 1rem monospace; border-top: 1px solid #8886; padding-top: 1rem }
pre { background: #8882; padding: .5rem; overflow: auto }
</style>"""


def _operation(method: str, path: str, operation: dict[str, Any]) -> str:
    parts = [f"<h2>{method.upper()} {escape(path)}</h2>"]
    parts.append(f"<p>{escape(operation.get('description', ''))}</p>")
    parts += [
        f"<p>Optional, in the {each['in']}: <code>{escape(each['name'])}</code></p>"
        for each in operation.get("parameters", ())
        if not each["required"]
    ]
    if body := operation.get("requestBody"):
        schema = json.dumps(body["content"]["application/json"]["schema"], indent=2)
        parts.append(f"<details><summary>Body</summary><pre>{escape(schema)}</pre></details>")
    return "\n".join(parts)


def render(document: dict[str, Any]) -> str:
    """The page's HTML."""
    info = document["info"]
    parts = [_HEAD, f"<h1>{escape(info['title'])}</h1>"]
    parts += [f"<p>{escape(text)}</p>" for text in info["description"].split("\n\n")]
    parts.append('<p>The OpenAPI document is <a href="openapi.json">openapi.json</a>.</p>')
    for path, operations in document["paths"].items():
        parts += [_operation(method, path, each) for method, each in operations.items()]
    return "\n".join([*parts, "</html>"])
