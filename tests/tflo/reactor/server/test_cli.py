"""The commands, as processes, against a real server."""

import json
import subprocess
import sys
import time

import pytest

from tests.tflo.reactor.server.servers import APP, ROOT, Server, eventually
from tflo.cli.errors import CommandError
from tflo.cli.server_client import locate
from tflo.reactor import ReactorError
from tflo.reactor.server.access import Tokens


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TFLO_HOME", str(tmp_path))
    for variable in ("TFLO_TOKEN", "TFLO_READ_TOKEN", "TFLO_SEND_TOKEN"):
        monkeypatch.delenv(variable, raising=False)
    return tmp_path


def output(server, *arguments, **options):
    result = server.run(*arguments, **options)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def error(server, *arguments):
    result = server.run(*arguments)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert line.startswith("error: ")
    return line


def test_list_pause_and_resume(server):
    output(server, "reactor", "pause", "echo")
    rows = [line.split()[:3] for line in output(server, "reactor", "list").splitlines()]
    assert ["echo", "Live", "yes"] in rows
    output(server, "reactor", "resume", "echo")
    assert json.loads(output(server, "reactor", "list", "--json")) == server.get("reactors")
    assert not server.status()["paused"]


def test_fire_state_and_force_fire(server):
    inputs = {"quotes": {"symbol": "A"}}
    output(server, "reactor", "fire", "keyed", "-", "--replace", stdin=json.dumps(inputs))
    assert json.loads(output(server, "reactor", "state", "keyed"))[0]["state"] == inputs
    fire = json.loads(output(server, "reactor", "force-fire", "keyed", "--key", "A"))
    assert fire["inputs"] == inputs
    assert json.dumps(inputs) in output(server, "reactor", "fires", "keyed", "--limit", "1")


def test_dead_letters_are_shown_as_text_and_replayed(server):
    inputs = {"events": {"fail": "[/bold] :smile: \x1b[2J\x9b"}}
    shown = r"[/bold] :smile: \x1b[2J\x9b"
    assert shown in error(server, "reactor", "fire", "echo", json.dumps(inputs))
    assert shown in output(server, "reactor", "dead-letters", "echo")
    server.post("reactors/echo/fire", {"mode": "fire_with", "inputs": inputs})
    first, second = json.loads(output(server, "reactor", "dead-letters", "echo", "--json"))
    (server.folder / "mended").touch()
    fire = json.loads(output(server, "reactor", "replay", "echo", str(first["id"])))
    assert (fire["id"], fire["failed"]) == (first["id"], False)
    output(server, "reactor", "discard", "echo", str(second["id"]))
    eventually(lambda: server.get("reactors/echo/dead-letters") == [])
    assert "\x1b" not in server.log.read_text()


def test_dead_letters_in_pages_and_in_bulk(tmp_path):
    def count():
        return server.status("keyed")["dead_letters"]

    with Server(tmp_path) as server:
        started = time.time()
        server.post("accumulators/quotes/events", {"events": list(range(1005))})  # None has a key.
        first = server.get("reactors/keyed/dead-letters")
        second = server.get("reactors/keyed/dead-letters", after=first[-1]["id"], limit=3)
        assert [letter["payload"] for letter in first + second] == list(range(103))
        assert started - 1 <= first[0]["time"] <= time.time()
        shown = json.loads(output(server, "reactor", "dead-letters", "keyed", "--json"))
        assert [letter["payload"] for letter in shown] == list(range(1005))
        row = next(r for r in output(server, "reactor", "list").splitlines() if "keyed" in r)
        assert "Degraded" in row
        assert server.status("keyed")["cause"] in row
        assert server.run("reactor", "discard", "keyed").returncode == 2
        assert output(server, "reactor", "discard", "keyed", "--all") == "Discarded: 1005.\n"
        assert (count(), server.get("reactors/keyed/dead-letters")) == (0, [])

        events = [{"symbol": symbol, "fail": "down"} for symbol in "abc"]
        server.post("accumulators/quotes/events", {"events": events})
        eventually(lambda: count() == 3)
        (tmp_path / "mended").touch()
        assert output(server, "reactor", "replay", "keyed", "--all").startswith("Replayed: 3.")
        eventually(lambda: server.status("keyed")["fires"] == 6)
        fires = server.get("reactors/keyed/fires", limit=3)
        assert [(fire["key"], fire["failed"]) for fire in fires] == [(k, False) for k in "abc"]
        assert count() == 0


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (["reactor", "state", "a/b?c"], "no reactor 'a/b?c'"),
        (["reactor", "fire", "echo", "{"], "not JSON"),
        (["reactor", "replay", "echo", "999"], "no dead letter 999"),
        (["reactor", "list", "--token", "wrong"], "valid token"),
        (["reactor", "list", "--url", "nonsense"], "must look like"),
        (["serve"], "nothing to serve"),
        (["serve", "missing.py"], "no file"),
        (["serve", "app.py", "--port", "0"], "echo"),
        (["serve", "app.py", "--port", "0", "--store", "nonsense://"], "nonsense"),
        (["pack", "missing"], "missing"),
    ],
)
def test_a_failure_is_one_line(server, arguments, text):
    assert text in error(server, *arguments)


def test_a_port_in_use_and_a_read_token(server):
    port = server.url.rpartition(":")[2]
    assert "Cannot listen" in error(server, "serve", "app.py", "--port", port)
    given = ["--url", server.url, "--token", server.read_token]
    assert "write token" in error(server, "reactor", "pause", "echo", *given)


def test_a_broken_app_and_no_server(tmp_path):
    idle = Server(tmp_path, app="\n1 / 0")
    assert "app.py, line 2: ZeroDivisionError" in error(idle, "serve", "app.py")
    assert "No server is running" in error(idle, "reactor", "list")


def test_the_local_token_stays_on_this_machine(home):
    """`locate` only decides, and connects to nothing."""
    tokens = Tokens.load()
    assert tokens.write not in repr(tokens)
    for host in ("127.0.0.1", "localhost", "[::1]"):
        assert locate(f"http://{host}:1", None)[1] == tokens.write
    for host in ("other.invalid", "127.0.0.1.invalid", "localhost.invalid"):
        with pytest.raises(CommandError, match="not sent"):
            locate(f"http://{host}", None)
    assert locate("https://other.invalid", "theirs")[1] == "theirs"


def test_unsafe_tokens_are_refused(home, monkeypatch):
    monkeypatch.setenv("TFLO_READ_TOKEN", Tokens.load().write)
    with pytest.raises(ReactorError, match="must differ"):
        Tokens.load()
    (home / "token").write_text("")
    with pytest.raises(ReactorError, match="not empty"):
        Tokens.load()
    (home / "token").chmod(0o644)
    with pytest.raises(ReactorError, match="chmod 600"):
        Tokens.load()


def test_a_missing_extra_is_named():
    code = "import sys; sys.modules['typer'] = None; from tflo.cli import main; main()"
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=False
    )
    assert result.stderr == "error: This needs typer. Install tflo with its extra [server].\n"


def test_a_packed_folder_is_served_until_its_archive_goes(tmp_path):
    source, folder = tmp_path / "source", tmp_path / "packages"
    source.mkdir()
    folder.mkdir()
    (source / "graph.py").write_text(APP)
    (source / "package.toml").write_text('graph_name = "echo_graph"\n')
    with Server(tmp_path, "--packages", "packages", app=None) as server:
        archive = tmp_path / output(server, "pack", "source").strip()
        archive = archive.rename(folder / archive.name)
        eventually(lambda: server.get("reactors"))
        assert not server.post("reactors/echo/fire", {"mode": "force_fire"})["failed"]
        eventually(lambda: server.get("packages"))
        assert "running" in output(server, "reactor", "packages")
        with server.socket("reactor/echo") as socket:
            archive.unlink()
            assert (list(socket), socket.close_code) == ([], 1001)
        eventually(lambda: not server.get("reactors"))
        assert server.stop() == 0
