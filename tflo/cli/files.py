"""`tflo run`, `tflo explain`, `tflo inspect` and `tflo diff`."""

import contextlib
import enum
import itertools
import os
import signal
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from tflo.cli.errors import CommandError
from tflo.cli.loading import blaming, import_app
from tflo.cli.startup import start_arrow
from tflo.extras import require
from tflo.viz.svg import printable

if TYPE_CHECKING:
    from tflo.runner.job import Job

Format = enum.StrEnum("Format", ["csv", "tsv", "jsonl", "parquet"])
Order = enum.StrEnum("Order", ["dmy", "mdy", "ymd"])
Choice = enum.StrEnum("Choice", ["earliest", "latest", "order", "distinct"])
Mark = enum.StrEnum("Mark", {"point": ".", "comma": ","})

JobFile = Annotated[Path, Argument(help="A Python file that defines `build`, and maybe `options`.")]
Key = Annotated[list[str] | None, Option(help="The key's field. Repeat it for a key of several.")]
Zone = Annotated[
    str | None, Option(metavar="ZONE", help="The zone of days, and of times with no offset.")
]
StateFile = Annotated[Path, Argument(help="A snapshot.")]

_ALL_COLUMNS = "*"


class RunCommand(TyperCommand):
    """Lets `--keep` stand alone, which Typer has no way to declare for an option with a value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spelled = [
            f"--keep={_ALL_COLUMNS}" if word == "--keep" and following.startswith("-") else word
            for word, following in itertools.pairwise([*args, "--"])
        ]
        return super().parse_args(ctx, spelled)


def _named_files(option: str, sources: list[str] | None) -> dict[str, list[str]]:
    files: dict[str, list[str]] = {}
    for source in sources or ():
        name, _, file = source.partition("=")
        if not name or not file:
            raise CommandError(f"{option} needs NAME=FILE, but got {source!r}.")
        # A shell does not expand a ~ that follows other text.
        files.setdefault(name, []).append(os.path.expanduser(file))  # noqa: PTH111
    return files


def load_job(
    job: Path, key: list[str] | None, tz: str | None, ambiguous: Choice | None = None
) -> "Job":
    """The job in a file, with the options of the command line."""
    from tflo.runner.job import Job, in_zone

    module = import_app(job)
    if not callable(build := getattr(module, "build", None)):
        raise CommandError(f"{job} must define a function build(t).")
    if not isinstance(given := getattr(module, "options", {}), Mapping):
        raise CommandError(f"In {job}, options must be a dict of tflo.compile's options.")
    options: Any = dict(given) | ({"key": key if len(key) > 1 else key[0]} if key else {})
    with blaming(job):
        loaded = Job(in_zone(build, tz, ambiguous and ambiguous.value), options)
        _ = loaded.schema  # This calls `build`.
    return loaded


@contextlib.contextmanager
def _unwinding() -> Iterator[None]:
    """Let SIGTERM remove unfinished files, as Ctrl-C does."""
    earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


def _check_migration_options(
    state: Path | None, accept_fresh: bool, warm: list[str] | None, warm_source: list[str] | None
) -> None:
    if warm_source and not warm:
        raise CommandError("--warm-source needs the main source's history too. Give --warm FILE.")
    if accept_fresh and not state:
        raise CommandError("--accept-fresh is about a saved state, so it needs --state FILE.")
    if warm and not (state and state.exists()):
        raise CommandError(
            "--warm adds history to a saved state, so it needs a --state FILE that exists. "
            "For a first run, give the history as input."
        )


def run(
    job: JobFile,
    inputs: Annotated[
        list[str] | None, Argument(help="Files, folders or globs. None, or -, is standard input.")
    ] = None,
    key: Key = None,
    source: Annotated[
        list[str] | None,
        Option(metavar="NAME=FILE", help="A file or glob of a side source or table. Repeat it."),
    ] = None,
    at: Annotated[
        list[str] | None, Option(metavar="FILE", help="Give a row for each query in this file.")
    ] = None,
    inclusive: Annotated[
        bool, Option("--inclusive", help="Let a query see the records of its own time.")
    ] = False,
    keep: Annotated[
        list[str] | None,
        Option(metavar="[COLUMN]", help="Copy an input column to the result. Alone, copy all."),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A file, in the format of its extension.")
    ] = None,
    to: Annotated[Format | None, Option(help="The output's format, if not that or CSV.")] = None,
    state: Annotated[Path | None, Option(help="Go on from this file, and do not flush.")] = None,
    accept_fresh: Annotated[
        bool, Option("--accept-fresh", help="Let outputs that the state lacks start empty.")
    ] = False,
    warm: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="History for the outputs that the state lacks. Repeat it."),
    ] = None,
    warm_source: Annotated[
        list[str] | None,
        Option(metavar="NAME=FILE", help="The history of a side source or table. Repeat it."),
    ] = None,
    sort: Annotated[bool, Option("--sort", help="Sort each source by time first.")] = False,
    reasons: Annotated[bool, Option("--reasons", help="Say why each result is absent.")] = False,
    tz: Zone = None,
    ambiguous: Annotated[
        Choice | None, Option(help="Which instant a time is if the clocks show it twice.")
    ] = None,
    dates: Annotated[Order | None, Option(help="The order of day, month and year.")] = None,
    decimal: Annotated[Mark | None, Option(help="The decimal mark.")] = None,
    encoding: Annotated[str | None, Option(help="The input's encoding, if not Unicode.")] = None,
    columns: Annotated[
        list[str] | None,
        Option(metavar="[FILE=]A,B", help="The columns' names, for CSV with no header."),
    ] = None,
    header_rows: Annotated[
        list[str] | None, Option(metavar="[FILE=]N", help="How many lines a CSV header fills.")
    ] = None,
    footer: Annotated[
        list[str] | None, Option(metavar="[FILE=]N", help="How many rows to skip at a CSV's end.")
    ] = None,
    time_from: Annotated[
        str | None, Option(metavar="DATE,TIME", help="The columns that together hold the time.")
    ] = None,
    text: Annotated[
        list[str] | None,
        Option(help="A column that is text, though it looks like numbers or dates."),
    ] = None,
    number: Annotated[list[str] | None, Option(help="The same, as numbers or bools.")] = None,
) -> None:
    """Run a job over CSV, Parquet or JSON."""
    start_arrow()
    if sort:
        require("duckdb", "files")
    from tflo.cli.progress import run_with_progress
    from tflo.files.read_options import ReadOptions
    from tflo.files.run_inputs import InputNames, RunRequest

    if inclusive and not at:
        raise CommandError("--inclusive is about queries, so it needs --at FILE.")
    if keep and at:
        raise CommandError("--keep cannot go with --at, whose rows have the queries' columns.")
    _check_migration_options(state, accept_fresh, warm, warm_source)
    if not inputs and (files := [name for name in keep or () if Path(name).is_file()]):
        raise CommandError(f"--keep took {files[0]} for a column. Put --keep after the inputs.")
    if not inputs and sys.stdin.isatty():
        raise CommandError("There is no input. Name a file, or pipe one in.")
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise CommandError(f"There is no encoding {encoding!r}.") from None
    output = None if output == Path("-") else output
    if job.resolve() in [path.resolve() for path in (output, state) if path]:
        raise CommandError(f"{job} is the job, and would be overwritten.")
    mark = decimal and decimal.value
    by_file = {
        "--columns": columns or [],
        "--header-rows": header_rows or [],
        "--footer": footer or [],
    }
    parts = tuple(time_from.split(",")) if time_from else ()
    reading = ReadOptions(
        encoding, mark, dates, tuple(text or ()), tuple(number or ()), parts, by_file
    )
    history = InputNames(warm, _named_files("--warm-source", warm_source)) if warm else None
    names = InputNames(inputs or ["-"], _named_files("--source", source), at or (), history)
    kept = _ALL_COLUMNS in (keep or ()) or tuple(keep or ())
    accept_fresh = accept_fresh or bool(warm)
    request = RunRequest(
        names, output, to, state, sort, reasons, reading, kept, inclusive, accept_fresh
    )
    with _unwinding():
        run_with_progress(load_job(job, key, tz, ambiguous), request)


def _show(lines: list[str]) -> None:
    typer.echo("\n".join(map(printable, lines)))


def explain(job: JobFile, key: Key = None, tz: Zone = None) -> None:
    """Print a job's graph."""
    _show(load_job(job, key, tz).explain())


def diff(
    job: JobFile,
    state: StateFile,
    key: Key = None,
    tz: Zone = None,
    check: Annotated[bool, Option("--check", help="Fail if any output would be fresh.")] = False,
) -> None:
    """Print whether each output of a job would be kept, rebuilt or fresh after a snapshot."""
    from tflo.files.state_file import compare_state, listed

    changes = compare_state(load_job(job, key, tz).compile(), state)
    _show([f"{name}: {change}" for name, change in changes.items()])
    if check and (fresh := listed(changes, "fresh")):
        raise CommandError(f"{state} has no state for {fresh}.")


def inspect(state: StateFile) -> None:
    """Describe a snapshot."""
    from tflo.errors import brief
    from tflo.files.state_file import summary_of

    saved = summary_of(state)
    examples = ", ".join(brief(key) for key in saved.keys[:3] if key is not None)
    over_keys = sum(map(len, saved.over_keys))
    facts = {
        "size": f"{state.stat().st_size:,} bytes",
        "format version": saved.version,
        "records": f"{saved.records:,}",
        **({"side records": f"{saved.side_records:,}"} if saved.side_records else {}),
        "late": f"{saved.late:,}",
        "keys": f"{len(saved.keys):,}{examples and ', such as '}{examples}",
        **({"keys of over": f"{over_keys:,}"} if saved.over_keys else {}),
        "latest time": "none" if saved.latest is None else saved.latest,
        "buffered records": f"{saved.buffered:,}",
        "flushed": "yes" if saved.is_flushed else "no",
        "cursor": brief(saved.cursor),
        "fingerprint": saved.fingerprint.hex(),
    }
    _show([*(f"{name}: {value}" for name, value in facts.items()), *saved.graph])
