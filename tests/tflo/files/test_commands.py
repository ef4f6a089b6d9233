"""`explain`, `inspect`, and `run` in pipes and on a terminal."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from tests.tflo.files.conftest import SUM
from tflo.files import queries

ROOT = Path(__file__).parents[3]
HEAD = "sensor,ts,value\n"
DROPPING = f"import tflo\n{SUM}\noptions['policy'] = tflo.OutOfOrderPolicy.Drop"
ONE_LATE = HEAD + "a,2026-03-02,1\na,2026-03-01,1\nb,2026-03-02,\n"
OTHER_EXTRAS = ["pandas", "polars", "sqlalchemy", "fastapi", "httpx", "aio_pika"]
ALONE = f"""
import importlib.machinery

find = importlib.machinery.PathFinder.find_spec
importlib.machinery.PathFinder.find_spec = (
    lambda name, *rest: None if name in {OTHER_EXTRAS} else find(name, *rest)
)
from tflo.cli import main
main()
"""


def start(*arguments, **streams):
    """The command in a process that has only the extra [files]."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    environment = os.environ | {"PYTHONPATH": str(ROOT), "TERM": "xterm"}
    command = [sys.executable, "-c", ALONE, "run", "job.py", *arguments]
    return subprocess.Popen(command, env=environment, text=True, **pipes | streams)


def send(process):
    process.stdin.write(json.dumps({"sensor": "a", "ts": "2026-03-01", "value": 2}) + "\n")
    process.stdin.flush()


@pytest.mark.usefixtures("tflo")
def test_piped_lines_are_answered_in_turn_and_a_closed_pipe_saves_no_state():
    with start("--to", "jsonl", "--state", "state") as process:
        for total in (2, 4, 6):
            send(process)
            assert json.loads(process.stdout.readline())["total"] == total
        process.stdout.close()
        send(process)
        assert process.wait(60) != 0
        assert process.stderr.read() == ""
    assert not list(Path().glob("*state*"))


@pytest.mark.usefixtures("tflo")
def test_a_terminated_run_leaves_no_file():
    with start("--state", "state") as process:
        send(process)
        assert process.stdout.readline() == "sensor,ts,total\n"
        process.terminate()
        assert process.wait(60) == 143
    assert not list(Path().glob("*state*"))


@pytest.mark.usefixtures("tflo")
def test_a_terminal_gets_a_bar_and_a_summary():
    Path("job.py").write_text(DROPPING)
    Path("in.csv").write_text(ONE_LATE)
    ours, theirs = pty.openpty()
    shown = b""
    with start("in.csv", stderr=theirs) as process, os.fdopen(ours, "rb", 0) as terminal:
        os.close(theirs)
        while b"Missing 1" not in shown:
            shown += terminal.read(4096)
        assert process.stdout.readline() == "sensor,ts,total\n"
    assert process.returncode == 0
    assert b"%" in shown
    assert b"3 rows in, 3 rows out, 2 keys, 1 late" in shown
    assert b"absent: Late 1, Missing 1" in shown


def test_late_rows_are_mentioned_with_no_terminal(run):
    result = run(ONE_LATE, "--reasons", job=DROPPING)
    assert result.column("total_absent") == ["", "Late", "Missing"]
    assert result.error == "warning: the policy dropped late rows: 1.\n"


def test_explain_and_inspect_describe_the_same_graph(run, tflo):
    assert run(ONE_LATE, "--state", "state", job=DROPPING).status == 0
    graph = tflo("explain", "job.py").text.splitlines()
    state = tflo("inspect", "state").text.splitlines()
    assert graph[:4] == ['key: "sensor"', 'time: "ts"', "nodes:", '  #0 = prop("value")']
    assert "  total = #2 (number, on every record)" in graph
    assert "policy: OutOfOrderPolicy.Drop" in graph
    assert {*graph[:6], graph[-1], "records: 3", "late: 1", "flushed: no"} <= set(state)
    assert {"keys: 2, such as 'a', 'b'", "latest time: 2026-03-02 00:00:00"} <= set(state)
    Path("state").write_bytes(Path("state").read_bytes()[:-1])
    assert "damaged" in tflo("inspect", "state").failure


def test_released_snapshots_can_be_inspected(tflo):
    paths = [
        path
        for path in (ROOT / "tests/released").rglob("*")
        if path.is_file() and b"\xadtflo snapshot" in path.read_bytes()[:30]
    ]
    assert paths
    assert all("fingerprint: " in tflo("inspect", str(path)).text for path in paths)


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ("x = 1", "must define a function build"),
        ("def build(t):\n    return t.prop('x').sum('1 month')", "job.py, line 2: ValueError"),
        (SUM + "options = {'kye': 1}", "no option 'kye'"),
    ],
    ids=["no build", "bad build", "bad option"],
)
def test_a_bad_job_is_one_line(run, job, cause):
    assert cause in run(HEAD, job=job).failure


def test_duckdb_fetches_no_extension(tmp_path):
    sql = "SELECT value FROM duckdb_settings() WHERE name LIKE 'auto%_known_extensions'"
    (table,) = queries.query(sql, tmp_path, "It failed")
    assert table["value"].to_pylist() == ["false", "false"]
