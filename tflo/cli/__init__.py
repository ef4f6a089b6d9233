"""The command `tflo`. It needs the extra [server], or for `tflo amqp` the extra [amqp]."""

import sys

from tflo.cli.errors import CommandError, printable
from tflo.errors import TfloError
from tflo.extras import require


def main() -> None:
    """Run the command line. A failure that is no bug is one line, and exit status 1."""
    try:
        extra = "amqp" if sys.argv[1:2] == ["amqp"] else "server"
        for module in ("typer", "rich"):
            require(module, extra)
        require("tflo.cli.app", extra).app(prog_name="tflo")
    except (CommandError, TfloError, OSError, ModuleNotFoundError) as error:
        text = " ".join([str(error), *getattr(error, "__notes__", ())])
        sys.exit(f"error: {printable(' '.join(text.splitlines()))}")
