"""`tflo export`: writes a graph, or the pattern matcher, as a WebAssembly package."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tflo.cli.errors import CommandError
from tflo.cli.files import Key, Zone, load_job


def export(
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write.")],
    job: Annotated[Path | None, Argument(help="A Python file that defines `build`.")] = None,
    key: Key = None,
    tz: Zone = None,
    js_functions: Annotated[
        bool, Option("--js-functions", help="Let JavaScript supply the job's Python functions.")
    ] = False,
    patterns: Annotated[
        bool, Option("--patterns", help="Write the matcher with a JavaScript builder, and no job.")
    ] = False,
) -> None:
    """Write a job as a WebAssembly module for Node and browsers."""
    from tflo.export import process

    if bool(job) == patterns or (patterns and (key or tz or js_functions)):
        raise CommandError("Give either a job, or --patterns with no option but -o.")
    if not process.compiles_for_wasm():
        words = [f"--output={output}", *(f"--key={name}" for name in key or ())]
        words += [f"--tz={tz}"] * bool(tz) + ["--js-functions"] * js_functions
        words += ["--", str(job)] if job else ["--patterns"]
        raise typer.Exit(process.run_tflo(["export", *words]))
    from tflo.export import package

    if job:
        package.export_graph(load_job(job, key, tz).plan, output, job.stem, js_functions)
    else:
        package.export_patterns(output)
