"""`tflo pack`: makes the archive of a package."""

from pathlib import Path
from typing import Annotated

import typer

from tflo.viz.svg import printable


def pack(
    directory: Annotated[Path, typer.Argument(help="A folder with code and a package.toml.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Where to write.")] = None,
) -> None:
    """Make an archive for `tflo serve --packages`, and print its path."""
    from tflo.reactor import packages

    typer.echo(printable(str(packages.pack(directory, output))))
