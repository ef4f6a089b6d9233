"""The command `tflo`. Each part of it needs one of the extras [files], [server] and [amqp]."""

import sys

from tflo.cli.errors import CommandError
from tflo.errors import TfloError
from tflo.extras import require
from tflo.viz.svg import printable

_EXTRAS = {"amqp": "amqp", "run": "files", "explain": "files", "inspect": "files"}


def main() -> None:
    """Run the command line. A failure that is no bug is one line, and exit status 1."""
    try:
        extra = _EXTRAS.get("".join(sys.argv[1:2]), "server")
        for module in ("typer", "rich"):
            require(module, extra)
        require("tflo.cli.app", extra).app(prog_name="tflo")
    except (CommandError, TfloError, OSError, ModuleNotFoundError) as error:
        text = " ".join([str(error), *getattr(error, "__notes__", ())])
        sys.exit(f"error: {printable(' '.join(text.splitlines()))}")
