"""The disk cache saves compiling, and none of its failures changes a result."""

import itertools
import json
import shutil
import stat
import sys

import pytest

from tests import processes

JOB = """
    import json, sys
    import tflo
    from tests.graphs import record
    from tflo.native.cache import statistics

    def build(t):
        t.timestamp("ts", unit="ms")
        return getattr(t.prop("x"), sys.argv[1])(sys.argv[2])

    graph = tflo.compile(build, key="k")
    values = [graph.push(record(ts=ts, x=2**ts))[0].value for ts in range(4)]
    print(json.dumps([values, statistics.compiled]))
"""
SUMS = [1.0, 3.0, 6.0, 12.0]


def start(folder, op="sum", window="2ms"):
    return processes.start(JOB, op, window, TFLO_CACHE_DIR=folder)


def finish(process):
    """The job's values, and how many functions it compiled."""
    return tuple(json.loads(processes.finish(process)[-1]))


@pytest.fixture(scope="module")
def race(tmp_path_factory):
    """A cache that two processes filled at once, and what each of them reported."""
    folder = tmp_path_factory.mktemp("race") / "not" / "yet" / "there"
    racers = [start(folder), start(folder)]
    return folder, [finish(racer) for racer in racers]


@pytest.fixture
def filled(race, tmp_path):
    return shutil.copytree(race[0], tmp_path / "cache")


def test_two_processes_fill_one_cache_at_once(race):
    _, reports = race
    assert [values for values, _ in reports] == [SUMS, SUMS]
    assert sum(compiled for _, compiled in reports) > 0


def test_a_later_process_compiles_nothing_even_for_another_window(race):
    same, longer = start(race[0]), start(race[0], window="3ms")
    assert [finish(same), finish(longer)] == [(SUMS, 0), ([1.0, 3.0, 7.0, 14.0], 0)]


def test_another_operator_is_not_mistaken_for_the_cached_one(filled):
    values, compiled = finish(start(filled, op="min"))
    assert values == [1.0, 1.0, 2.0, 4.0]
    assert compiled > 0


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions")
def test_the_folder_is_private(race):
    assert stat.S_IMODE(race[0].stat().st_mode) & 0o077 == 0


def flip_a_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes(b ^ 1 for b in content[middle:][:1]) + content[middle + 1 :]


def truncate(content):
    return content[: len(content) // 2]


def test_a_damaged_cache_is_compiled_again_and_repaired(filled):
    # Every entry is damaged, so all must be compiled again: one that was loaded went unnoticed.
    entries = sorted(path for path in filled.rglob("*") if path.is_file())
    for path, damage in zip(entries, itertools.cycle([flip_a_bit, truncate, lambda _: b""])):
        path.write_bytes(damage(path.read_bytes()))
    values, compiled = finish(start(filled))
    assert values == SUMS
    assert compiled >= len(entries) > 0
    assert finish(start(filled)) == (SUMS, 0)


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path):
    # Permissions do not stop root, but nobody can make a folder inside a file.
    (tmp_path / "file").write_text("in the way")
    values, compiled = finish(start(tmp_path / "file" / "cache"))
    assert values == SUMS
    assert compiled > 0
