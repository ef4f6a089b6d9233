"""What a released version saved still opens, and goes on with the right rows."""

import pytest

import tflo
from tests.released.graphs import ALL_GRAPHS, FOLDER, compiled, records


def leaves(value):
    if isinstance(value, dict):
        value = tuple(value.values())
    return (
        [leaf for part in value for leaf in leaves(part)] if isinstance(value, tuple) else [value]
    )


def test_every_committed_snapshot_is_tested():
    assert {path.stem for path in FOLDER.glob("*.snapshot")} == set(ALL_GRAPHS)


@pytest.mark.parametrize("name", ALL_GRAPHS)
def test_a_committed_snapshot_goes_on_as_one_whole_run_does(name):
    whole, resumed = compiled(name), compiled(name)
    expected = [*tflo.stream(records()).through(whole), *whole.flush()]
    cursor = resumed.load(FOLDER / f"{name}.snapshot")
    rows = [*tflo.stream(records()[cursor["taken"] :]).through(resumed), *resumed.flush()]

    assert len(rows) == len(expected) - cursor["given"] > 50
    for row, wanted in zip(rows, expected[cursor["given"] :], strict=True):
        # Another processor may have rounded the saved sums differently.
        near = [pytest.approx(x, rel=1e-12) if type(x) is float else x for x in leaves(wanted)]
        assert leaves(row) == near
    assert resumed.stats == whole.stats
