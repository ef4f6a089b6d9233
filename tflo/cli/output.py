"""Prints data from users and servers with escapes, so that it cannot control the terminal."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from tflo.viz.svg import printable


def show_json(value: Any) -> None:
    """Print JSON. It is ASCII, so it has no control characters but line ends."""
    sys.stdout.write(json.dumps(value, indent=2) + "\n")


def show_table(columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> None:
    """Print some fields of each row. Nothing is cut short, and a pipe gets one line a row."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    headings = (Column(name.replace("_", " "), overflow="fold") for name in columns)
    table = Table(*headings, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(_cell(row[name]))) for name in columns))
    Console(width=None if sys.stdout.isatty() else 1 << 20).print(table)


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return "" if value is None else str(value)
