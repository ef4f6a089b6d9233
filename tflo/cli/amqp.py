"""`tflo amqp`: declares, runs and draws the work graph in a Python file."""

import asyncio
import enum
import functools
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from tflo.cli.errors import CommandError
from tflo.cli.loading import import_app, start_logging
from tflo.cli.supervisor import exit_if_calls_remain, stop_event, supervise
from tflo.service.signals import seconds
from tflo.viz.svg import printable

if TYPE_CHECKING:
    from tflo.connect.amqp import WorkGraph

app = typer.Typer(help="Declare, run and draw a work graph on RabbitMQ.", no_args_is_help=True)

File = Annotated[str, Argument(help="A Python file with a WorkGraph; FILE:NAME picks one.")]
Url = Annotated[str | None, Option(help="The broker, if not the graph's or TFLO_AMQP_URL.")]
Name = Annotated[str | None, Option(help="Overrides the graph's setting.")]
Inputs = Annotated[
    bool | None,
    Option("--init-input-queue/--no-init-input-queue", help="Declare the queues after starts."),
]
Outputs = Annotated[
    bool | None,
    Option("--init-output-queue/--no-init-output-queue", help="Declare the queues before ends."),
]


class Format(enum.StrEnum):
    """What `draw` can print."""

    mermaid = "mermaid"
    svg = "svg"


def _load(file: str, given: dict[str, Any]) -> "WorkGraph":
    """The work graph in a file, with its settings overridden by the command's options."""
    from tflo.connect.amqp import WorkGraph

    path, _, name = file.rpartition(":")
    if not path or not name.isidentifier() or Path(file).is_file():  # As in C:\app.py.
        path, name = file, ""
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
        options = {name: given[name] for name in ("grace", "prefetch", "concurrency")}
        await graph.run(*nodes, stop=stop_event(), **options)

    asyncio.run(until_signal())
    exit_if_calls_remain()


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
