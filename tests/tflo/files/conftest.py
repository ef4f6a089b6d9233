"""Runs the command in this process, in a folder of its own."""

import csv
import io
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from tflo.cli import main
from tflo.files import sources

SUM = """
def build(t):
    t.timestamp("ts")
    return {"total": t.prop("value").sum("2d")}

options = {"key": "sensor"}
"""


class Outcome(NamedTuple):
    text: str
    error: str
    status: object

    @property
    def rows(self):
        assert self.status == 0, self.error
        return list(csv.DictReader(io.StringIO(self.text, newline="")))

    def column(self, name):
        return [row[name] for row in self.rows]

    @property
    def failure(self):
        assert self.status != 0
        return self.error


@pytest.fixture
def tflo(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("job.py").write_text(SUM)

    def call(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["tflo", *arguments])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as ending:
            main()
        sys.modules.pop("job", None)
        out, err = capsys.readouterr()
        status = ending.value.code or 0
        return Outcome(out, status if isinstance(status, str) else err, status)

    return call


@pytest.fixture
def run(tflo):
    """Runs a job over some content."""

    def call(content, *options, name="in.csv", job=None):
        if job:
            Path("job.py").write_text(job)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tflo("run", "job.py", name, *options)

    return call


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(sources, "BATCH_ROWS", 2)
