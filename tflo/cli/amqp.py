"""`tflo amqp`: declares, runs and draws the work graph in a Python file."""

import asyncio
import enum
import functools
import signal
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from tflo.cli.errors import CommandError
from tflo.cli.loading import import_app, start_logging
from tflo.cli.supervisor import leave_threads, on_parent_exit, supervise
from tflo.viz.svg import printable

if TYPE_CHECKING:
    from tflo.connect.amqp import WorkGraph

app = typer.Typer(help="Declare, run and draw a work graph on RabbitMQ.", no_args_is_help=True)

File = Annotated[str, Argument(help="A Python file with a WorkGraph; FILE:NAME picks one.")]
Url = Annotated[str | None, Option(help="The broker, if not the graph's or TFLO_AMQP_URL.")]
Name = Annotated[str | None, Option(help="In place of the graph's own.")]
Inputs = Annotated[
    bool | None,
    Option("--init-input-queue/--no-init-input-queue", help="Whether starts' queues are ours."),
]
Outputs = Annotated[
    bool | None,
    Option("--init-output-queue/--no-init-output-queue", help="Whether ends' queues are ours."),
]


class Format(enum.StrEnum):
    """What `draw` can print."""

    mermaid = "mermaid"
    svg = "svg"


def _load(file: str, given: dict[str, Any]) -> "WorkGraph":
    """The file's graph, with those of the options that are its settings."""
    from tflo.connect.amqp import WorkGraph

    path, _, name = (
        (file, "", "") if Path(file).is_file() or ":" not in file else file.rpartition(":")
    )
    names = vars(import_app(Path(path)))
    graphs = {g: n for n, g in names.items() if isinstance(g, WorkGraph) and name in ("", n)}
    if not graphs:
        raise CommandError(f"{path} has no WorkGraph{f' named {name}' if name else ''}.")
    graph, *others = graphs
    if others:
        raise CommandError(f"{path} has the graphs {list(graphs.values())}. Write {path}:NAME.")
    changes = {k: v for k, v in given.items() if v is not None and k in vars(graph.settings)}
    if hook := changes.get("main_init"):
        if not callable(names.get(hook)):
            raise CommandError(f"{path} has no function named {hook}.")
        changes["main_init"] = names[hook]
    graph.settings = replace(graph.settings, **changes)
    return graph


@app.command()
def init(
    context: typer.Context,
    file: File,
    url: Url = None,
    work_exchange: Name = None,
    retry_exchange: Name = None,
    retry_queue_prefix: Name = None,
    retry_queue_suffix: Name = None,
    init_input_queue: Inputs = None,
    init_output_queue: Outputs = None,
) -> None:
    """Declare the exchanges and queues, and print the queues. It is safe to repeat."""
    start_logging()
    typer.echo("\n".join(asyncio.run(_load(file, context.params).init())))


@app.command()
def run(
    context: typer.Context,
    file: File,
    nodes: Annotated[list[str] | None, Argument(help="The nodes to run, if not all.")] = None,
    url: Url = None,
    store: Annotated[str | None, Option(help="The aggregates' database, or SQLite file.")] = None,
    processes: Annotated[int, Option(min=1, max=1024, help="How many workers to keep.")] = 1,
    prefetch: Annotated[int | None, Option(min=1, max=65_535, help="For each node.")] = None,
    concurrency: Annotated[int | None, Option(min=1, max=10_000, help="For each node.")] = None,
    grace: Annotated[str, Option(help="How long a stop waits for calls under way.")] = "30s",
    main_init: Annotated[str | None, Option(help="A function of the file to call first.")] = None,
    work_exchange: Name = None,
    retry_exchange: Name = None,
    retry_queue_prefix: Name = None,
    retry_queue_suffix: Name = None,
    init_input_queue: Inputs = None,
    init_output_queue: Outputs = None,
) -> None:
    """Run nodes. SIGTERM or Ctrl-C lets the calls under way finish, and stops."""
    from tflo.service.signals import seconds

    try:
        seconds(grace, "--grace")
    except ValueError as error:
        raise CommandError(str(error)) from None
    work = functools.partial(_work, file, nodes or [], context.params)
    start_logging()
    if processes == 1:
        work()
    else:
        supervise(work, processes)


def _work(file: str, nodes: list[str], given: dict[str, Any]) -> None:
    graph = _load(file, given)

    async def until_signal() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        on_parent_exit(stop.set)
        options = {name: given[name] for name in ("grace", "prefetch", "concurrency")}
        await graph.run(*nodes, stop=stop, **options)

    asyncio.run(until_signal())
    leave_threads()


@app.command()
def replay(
    context: typer.Context,
    file: File,
    node: Annotated[str, Argument(help="The node at which the messages are parked.")],
    url: Url = None,
    work_exchange: Name = None,
) -> None:
    """Send a node's parked messages back to it."""
    start_logging()
    count = asyncio.run(_load(file, context.params).client().replay(node))
    typer.echo(f"Sent back: {count}")


@app.command()
def draw(
    file: File,
    form: Annotated[Format, Option("--format", help="What to print.")] = Format.mermaid,
    output_dir: Annotated[Path | None, Option(help="Write graph.mmd and graph.svg here.")] = None,
) -> None:
    """Draw the graph. It needs no broker."""
    graph = _load(file, {})
    if output_dir is None:
        typer.echo(graph.to_svg() if form is Format.svg else graph.to_mermaid())
        return
    output_dir.mkdir(parents=True, exist_ok=True)
    for name, text in (("graph.mmd", graph.to_mermaid()), ("graph.svg", graph.to_svg())):
        (output_dir / name).write_text(text + "\n", encoding="utf-8")
        typer.echo(printable(str(output_dir / name)))
