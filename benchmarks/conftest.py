"""The benchmarks' options, their fixtures and the closing table."""

from collections.abc import Callable
from typing import Any

import pytest

from benchmarks.race import Footprint, Outcome, Race, memory_table, table

_OUTCOMES = pytest.StashKey[list[Outcome]]()
_FOOTPRINTS = pytest.StashKey[list[Footprint]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("tflo benchmarks")
    group.addoption("--scale", type=float, default=1.0, help="multiply every input's length")
    group.addoption("--rounds", type=int, help="timed rounds for each row (default: 3 to 200)")


@pytest.fixture
def scaled(pytestconfig: pytest.Config) -> Callable[[int], int]:
    """Apply --scale to a number of rows."""
    return lambda rows: max(1_000, int(rows * pytestconfig.getoption("scale")))


@pytest.fixture
def rows(scaled: Callable[[int], int]) -> int:
    """The usual length of an input."""
    return scaled(2_000_000)


@pytest.fixture
def race(request: pytest.FixtureRequest, benchmark: Any) -> Race:
    return Race(
        name=request.node.name.removeprefix("test_"),
        benchmark=benchmark,
        rounds=request.config.getoption("rounds"),
        outcomes=request.config.stash.setdefault(_OUTCOMES, []),
    )


@pytest.fixture
def footprints(pytestconfig: pytest.Config) -> list[Footprint]:
    """Where a benchmark of memory adds its row."""
    return pytestconfig.stash.setdefault(_FOOTPRINTS, [])


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if outcomes := config.stash.get(_OUTCOMES, []):
        terminalreporter.section("tflo against its peers (above 1x, tflo is faster)")
        for line in table(outcomes):
            terminalreporter.write_line(line)
    if measured := config.stash.get(_FOOTPRINTS, []):
        terminalreporter.section("memory and latency")
        for line in memory_table(measured):
            terminalreporter.write_line(line)
