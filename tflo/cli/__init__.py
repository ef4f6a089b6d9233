"""The command `tflo`. It needs the extra [server]."""

import sys

from tflo.cli.errors import CommandError, printable
from tflo.errors import TfloError
from tflo.extras import require


def main() -> None:
    """Run the command line. A failure that is no bug is one line, and exit status 1."""
    try:
        for module in ("typer", "rich", "httpx"):
            require(module, "server")
        require("tflo.cli.app", "server").app(prog_name="tflo")
    except (CommandError, TfloError, OSError, ModuleNotFoundError) as error:
        text = " ".join([str(error), *getattr(error, "__notes__", ())])
        sys.exit(f"error: {printable(' '.join(text.splitlines()))}")
