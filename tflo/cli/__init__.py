"""The command `tflo`. Each part of it needs one of the extras [files], [server] and [amqp]."""

import contextlib
import io
import sys

from tflo.cli.errors import CommandError
from tflo.cli.startup import rare_collections
from tflo.errors import TfloError
from tflo.extras import require
from tflo.viz.svg import printable

_EXTRAS = {"amqp": "amqp"} | dict.fromkeys(("run", "explain", "inspect", "diff", "export"), "files")


def main() -> None:
    """Run the command line. An expected failure prints one line, and exits with status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # On Windows, a pipe's encoding is not UTF-8.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        extra = _EXTRAS.get("".join(sys.argv[1:2]), "server")
        for module in ("typer", "rich"):
            require(module, extra)
        # On Windows, Click would expand globs itself, and not in sorted order.
        with rare_collections() if extra == "files" else contextlib.nullcontext():
            require("tflo.cli.app", extra).app(prog_name="tflo", windows_expand_args=False)
    except (CommandError, TfloError, OSError, ModuleNotFoundError) as error:
        text = " ".join([str(error), *getattr(error, "__notes__", ())])
        sys.exit(f"error: {printable(' '.join(text.splitlines()))}")
