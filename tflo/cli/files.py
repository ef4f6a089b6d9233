"""`tflo run`, `tflo explain` and `tflo inspect`."""

import contextlib
import enum
import signal
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from tflo.cli.errors import CommandError
from tflo.cli.loading import blaming, import_app
from tflo.extras import require
from tflo.viz.svg import printable

if TYPE_CHECKING:
    from tflo.plan.plan import Plan

Format = enum.StrEnum("Format", ["csv", "tsv", "jsonl", "parquet"])
Order = enum.StrEnum("Order", ["dmy", "mdy", "ymd"])
Mark = enum.StrEnum("Mark", {"point": ".", "comma": ","})

Job = Annotated[Path, Argument(help="A Python file that defines `build`, and maybe `options`.")]
Key = Annotated[list[str] | None, Option(help="The key's field. Repeat it for a key of several.")]


def _plan(job: Path, key: list[str] | None) -> "Plan":
    from tflo.graph import describe

    module = import_app(job)
    if not callable(build := getattr(module, "build", None)):
        raise CommandError(f"{job} must define a function build(t).")
    if not isinstance(given := getattr(module, "options", {}), Mapping):
        raise CommandError(f"In {job}, options must be a dict of tflo.compile's options.")
    options: Any = dict(given) | ({"key": key if len(key) > 1 else key[0]} if key else {})
    with blaming(job):
        return describe(build, options)


@contextlib.contextmanager
def _unwinding() -> Iterator[None]:
    """Let SIGTERM remove unfinished files, as Ctrl-C does."""
    earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


def run(
    job: Job,
    inputs: Annotated[
        list[str] | None, Argument(help="Files or globs. None, or -, is standard input.")
    ] = None,
    key: Key = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A file, in the format of its extension.")
    ] = None,
    to: Annotated[Format | None, Option(help="The output's format, if not that or CSV.")] = None,
    state: Annotated[Path | None, Option(help="Go on from this file, and do not flush.")] = None,
    sort: Annotated[bool, Option("--sort", help="Sort the input by time first.")] = False,
    reasons: Annotated[bool, Option("--reasons", help="Say why each result is absent.")] = False,
    dates: Annotated[Order | None, Option(help="The order of day, month and year.")] = None,
    decimal: Annotated[Mark | None, Option(help="The decimal mark.")] = None,
    encoding: Annotated[str | None, Option(help="The input's encoding, if not UTF-8.")] = None,
    text: Annotated[list[str] | None, Option(help="A column that functions get as text.")] = None,
    number: Annotated[list[str] | None, Option(help="One that they get as numbers.")] = None,
) -> None:
    """Run a job over CSV, Parquet or JSON Lines."""
    for name in ("pyarrow", "duckdb"):
        require(name, "files")
    from tflo.cli.progress import Display
    from tflo.files.running import Request, run_files
    from tflo.files.sources import Spelling

    if not inputs and sys.stdin.isatty():
        raise CommandError("There is no input. Name a file, or pipe one in.")
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise CommandError(f"There is no encoding {encoding!r}.") from None
    output = None if output == Path("-") else output
    if job.resolve() in [path.resolve() for path in (output, state) if path]:
        raise CommandError(f"{job} is the job, and would be overwritten.")
    plan = _plan(job, key)
    spelling = Spelling(
        encoding,
        decimal and decimal.value,
        dates and dates.value,
        tuple(text or ()),
        tuple(number or ()),
    )
    request = Request(
        inputs=inputs or ["-"],
        output=output,
        to=to and to.value,
        state=state,
        sort=sort,
        reasons=reasons,
        spelling=spelling,
    )
    with _unwinding(), Display(bar=bool(output) or not sys.stdout.isatty()) as display:
        tally = run_files(plan, job.read_text("utf-8", "replace"), request, display.watcher)
    display.close_with(tally)


def _show(lines: list[str]) -> None:
    typer.echo("\n".join(map(printable, lines)))


def explain(job: Job, key: Key = None) -> None:
    """Print a job's graph."""
    from tflo.files import describing

    _show(describing.explain(_plan(job, key)))


def inspect(state: Annotated[Path, Argument(help="A snapshot.")]) -> None:
    """Describe a snapshot."""
    from tflo.files import describing

    if not state.is_file():
        raise CommandError(f"There is no file {state}.")
    _show(describing.inspect(state.read_bytes()))
