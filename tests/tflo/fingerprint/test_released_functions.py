"""A released snapshot of a graph with users' functions restores into the same graph, only."""

import json
import pkgutil

import pytest

import tflo
from tests.released import functions
from tests.released.functions import BUILDS, FOLDER, RECORDS, TAKEN
from tflo.fingerprint.callables import identify
from tflo.snapshots import envelope, fingerprints


def saved(build):
    return (FOLDER / f"v1-{build.__name__}.snapshot").read_bytes()


def assert_goes_on(build, **options):
    whole, resumed = (tflo.compile(build, key="k", **options) for _ in range(2))
    resumed.restore(saved(build))
    expected = [whole.push(record) for record in RECORDS][TAKEN:]
    assert [resumed.push(record) for record in RECORDS[TAKEN:]] == expected
    assert any(expected)
    return resumed


@pytest.mark.parametrize("build", BUILDS)
def test_it_goes_on_as_one_whole_run_does(build):
    resumed = assert_goes_on(build)
    if build is not functions.unhashable:
        tflo.compile(build, key="k").restore(resumed.snapshot())


@pytest.mark.parametrize("build", BUILDS)
def test_it_goes_on_in_a_graph_that_has_been_given_a_version(build):
    resumed = assert_goes_on(build, version="1")
    tflo.compile(build, key="k", version="1").restore(resumed.snapshot())


def test_it_fits_a_graph_whose_data_cannot_be_hashed():
    graph = tflo.compile(functions.unhashable, key="k")
    lines = fingerprints.Description(graph._machine.plan).entries_to_restore()["graph"]
    with envelope.Envelope(saved(functions.unhashable)) as released:
        assert lines == released.head["graph"]


@pytest.mark.parametrize("version", [None, "1"])
@pytest.mark.parametrize("build", [functions.constants, functions.patterns])
def test_a_changed_constant_is_still_noticed(build, version, monkeypatch):
    monkeypatch.setattr(functions, "RATE", 2.5)
    with pytest.raises(tflo.FingerprintMismatch):
        tflo.compile(build, key="k", version=version).restore(saved(build))


def test_public_classes_and_functions_count_by_their_released_names():
    released = json.loads((FOLDER / "v1-names.json").read_text())
    assert {name: identify(pkgutil.resolve_name(name)) for name in released} == released
