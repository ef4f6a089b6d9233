"""Exports the tests' jobs. One process does so for all of a worker's tests, as it starts slowly."""

import functools
import os
import shutil
import subprocess
import sys

import pytest

from tests.processes import CHECKOUT
from tflo.export.process import environment


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """Gives the folder of a job in `JOBS`, or of "patterns"."""
    if not shutil.which("node") and "CI" not in os.environ:
        pytest.skip("Node is not installed")
    command = [sys.executable, "-m", "tests.tflo.export.jobs"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=CHECKOUT, env=environment(), **pipes) as exporter:

        @functools.cache
        def export(name):
            folder = tmp_path_factory.mktemp("export")
            print(name, folder, file=exporter.stdin, flush=True)
            if problem := exporter.stdout.readline().replace("done\n", ""):
                pytest.fail(problem)
            return folder

        yield export
