"""The table of commands. Each command imports its heavy libraries only when it runs."""

import typer

from tflo.cli import accumulators, amqp, export, files, pack, reactors, serve

app = typer.Typer(
    help="Run graphs over files, or export them to WebAssembly. "
    "Serve, operate and pack reactors. Run work graphs on RabbitMQ.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command(cls=files.RunCommand)(files.run)
app.command()(files.explain)
app.command()(files.inspect)
app.command()(files.diff)
app.command()(export.export)
app.command()(serve.serve)
app.command()(pack.pack)
for command in (accumulators.send, accumulators.peek, accumulators.forget, accumulators.repair):
    reactors.app.command()(command)
app.add_typer(reactors.app, name="reactor")
app.add_typer(amqp.app, name="amqp")
