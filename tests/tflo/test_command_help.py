"""Help is where a typer that is too old for its click fails first."""

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from tflo.cli.app import app


@pytest.mark.parametrize("name", sorted(get_command(app).commands))
def test_each_command_has_help(name):
    result = CliRunner().invoke(app, [name, "--help"], prog_name="tflo")
    assert result.exit_code == 0, result.exception
    assert f"tflo {name}" in result.output
