"""`tflo reactor`: the commands that operate a running server."""

import itertools
import json
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any

import typer
from typer import Argument, Option

from tflo.cli.errors import CommandError
from tflo.cli.output import show_json, show_table
from tflo.extras import require

app = typer.Typer(help="Watch and steer a server's reactors.", no_args_is_help=True)

_PAGE = 1000
Name = Annotated[str, Argument(help="The reactor's name.")]
Every = Annotated[bool, Option("--all", help="Every dead letter, in place of an id.")]
Letter = Annotated[int | None, Argument(help="The dead letter's id.")]
Url = Annotated[str | None, Option(help="The server, if not the local one.")]
Token = Annotated[str | None, Option(help="The token, if not the local one.")]
Key = Annotated[str | None, Option(help="A keyed reactor's key: JSON, or else plain text.")]
AsJson = Annotated[bool, Option("--json", help="Print every field, as JSON.")]


def call(url: str | None, token: str | None, method: str, *path: str, **options: Any) -> Any:
    """Call the server. Its client is imported only now, as other commands do without it."""
    require("httpx", "server")
    from tflo.cli import server_client

    return server_client.call(url, token, method, *path, **options)


def read_json(text: str, what: str) -> Any:
    """The value of an argument, or of standard input if the argument is -."""
    try:
        return json.loads(sys.stdin.read() if text == "-" else text)
    except (ValueError, RecursionError) as error:
        raise CommandError(f"{what} not JSON: {error}.") from None


def _key(text: str | None) -> Any:
    try:
        return None if text is None else json.loads(text)
    except (ValueError, RecursionError):
        return text


def _report(fire: dict[str, Any]) -> None:
    show_json(fire)
    for result in fire["results"].values():
        if result["error"]:
            raise CommandError(f"Fire {fire['id']} failed: {result['error']['message']}")


@app.command("list")
def list_reactors(as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """Show each reactor's health and counts."""
    reactors = call(url, token, "GET", "reactors")
    if as_json:
        show_json(reactors)
    else:
        columns = ["name", "health", "paused", "fires", "queued", "dead_letters", "graphs", "cause"]
        show_table(columns, (each | {"cause": each["cause"] or each["error"]} for each in reactors))


@app.command()
def packages(as_json: AsJson = False, url: Url = None, token: Token = None) -> None:
    """Show whether each package runs, and why not if it was refused."""
    statuses = call(url, token, "GET", "packages")
    if as_json:
        show_json(statuses)
    else:
        show_table(["file", "name", "version", "status", "error"], statuses)


@app.command()
def state(name: Name, url: Url = None, token: Token = None) -> None:
    """Print each source's cached boundary."""
    show_json(call(url, token, "GET", "reactors", name, "state"))


@app.command()
def fires(
    name: Name,
    limit: Annotated[int, Option(min=1, max=10_000, help="Show at most this many.")] = 20,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Show the latest fires, oldest first."""
    latest = call(url, token, "GET", "reactors", name, "fires", limit=limit)
    if as_json:
        show_json(latest)
    else:
        rows = (
            each | {"time": _moment(each["time"]), "inputs": json.dumps(each["inputs"])}
            for each in latest
        )
        show_table(["id", "time", "key", "failed", "inputs"], rows)


@app.command()
def fire(
    name: Name,
    inputs: Annotated[str, Argument(help="A JSON object by source, or - for standard input.")],
    key: Key = None,
    replace: Annotated[bool, Option("--replace", help="Keep the inputs as the cache.")] = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Fire on the given inputs, and print the fire."""
    given = read_json(inputs, "The inputs are")
    body = {"mode": "fire_with", "inputs": given, "key": _key(key), "replace": replace}
    _report(call(url, token, "POST", "reactors", name, "fire", body=body))


@app.command()
def force_fire(name: Name, key: Key = None, url: Url = None, token: Token = None) -> None:
    """Fire on the cache as it is, and print the fire."""
    body = {"mode": "force_fire", "key": _key(key)}
    _report(call(url, token, "POST", "reactors", name, "fire", body=body))


@app.command()
def pause(name: Name, url: Url = None, token: Token = None) -> None:
    """Fire no more, but go on taking events."""
    call(url, token, "POST", "reactors", name, "pause")
    typer.echo("Paused.")


@app.command()
def resume(name: Name, url: Url = None, token: Token = None) -> None:
    """Fire again, starting with what became due meanwhile."""
    call(url, token, "POST", "reactors", name, "resume")
    typer.echo("Resumed.")


def _all_letters(name: str, after: int | None, url: str | None, token: str | None) -> Iterator[Any]:
    path = ("reactors", name, "dead-letters")
    while page := call(url, token, "GET", *path, after=after, limit=_PAGE):
        yield from page
        if len(page) < _PAGE:
            return
        after = page[-1]["id"]


@app.command()
def dead_letters(
    name: Name,
    after: Annotated[int | None, Option(min=0, help="Start after this id.")] = None,
    limit: Annotated[int | None, Option(min=1, help="Show at most this many.")] = None,
    as_json: AsJson = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Show the fires that failed and the events that could not be taken, by id."""
    letters = itertools.islice(_all_letters(name, after, url, token), limit)
    if as_json:
        show_json(list(letters))
    else:
        rows = (letter | {"time": _moment(letter["time"])} for letter in letters)
        show_table(["id", "time", "kind", "source", "key", "error"], rows)


def _moment(seconds: float | None) -> str | None:
    return None if seconds is None else f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _letters_path(name: str, letter: int | None, every: bool) -> list[str]:
    if every == (letter is not None):
        raise typer.BadParameter("Give either a dead letter's id or --all.")
    return ["reactors", name, "dead-letters", *([] if every else [str(letter)])]


@app.command()
def replay(
    name: Name,
    letter: Letter = None,
    every: Every = False,
    force: Annotated[
        bool, Option("--force", help="Even behind a later delivery of its key.")
    ] = False,
    url: Url = None,
    token: Token = None,
) -> None:
    """Run a failed fire again and print it, or take an event again."""
    path = *_letters_path(name, letter, every), "replay"
    answer = call(url, token, "POST", *path, force=force)
    if every:
        typer.echo(f"Replayed: {answer['replayed']}. What fails again is a dead letter again.")
    elif answer is None:
        typer.echo("The event was taken again. If it fails again, it is a dead letter again.")
    else:
        _report(answer)


@app.command()
def discard(
    name: Name, letter: Letter = None, every: Every = False, url: Url = None, token: Token = None
) -> None:
    """Drop a dead letter for good."""
    answer = call(url, token, "DELETE", *_letters_path(name, letter, every))
    typer.echo(f"Discarded: {answer['discarded']}." if every else "Discarded.")
