"""A fingerprint tells apart the graphs whose state means different things, and no others."""

import importlib
import pkgutil

import pytest

import tflo
import tflo_ops
from tests import processes
from tests.event_cases import MIXED
from tests.graphs import record, summing, timed, watch, watching, ys
from tflo import OutOfOrderPolicy
from tflo.compiler.kernel import Kernel


def fingerprint(build, key="k", **options):
    return tflo.compile(build, key=key, **options).fingerprint()


IN_A_NEW_PROCESS = """
    import tflo
    from tests.event_cases import MIXED

    print(tflo.compile(MIXED.build(MIXED.with_window(7)), key="k").fingerprint().hex())
"""


def test_it_is_32_bytes_and_the_same_in_another_process():
    here = fingerprint(MIXED.build(MIXED.with_window(7)))
    assert (type(here), len(here)) == (bytes, 32)
    assert processes.run(IN_A_NEW_PROCESS, PYTHONHASHSEED=1234) == [here.hex()]


def test_state_options_output_names_and_spelling_are_not_in_it():
    graph = tflo.compile(watch, key="k")
    graph.push(record())
    renamed = timed(lambda x: (x.sum("10ms"), x.silence("10ms"), x.tumbling("10ms").sum()))
    others = [
        graph.fingerprint(),
        fingerprint(renamed),
        fingerprint(watching("10000us")),
        fingerprint(watch, policy=OutOfOrderPolicy.Buffer("1s"), on_late=print, threads=3),
        fingerprint(watch, clock="key", max_jump="1h", router=tflo.HashShard(0, 2)),
    ]
    assert set(others) == {fingerprint(watch)}


DIFFERENT = {
    "parameter": (summing("11s"), "k", r"10s.*11s|11s.*10s"),
    "operator": (timed(lambda x: {"y": x.mean("10s")}), "k", "mean"),
    "field": (summing(x="c"), "k", r"\bc\b"),
    "time-field": (summing(ts="when"), "k", "when"),
    "unit": (summing(unit="us"), "k", r"\bus\b"),
    "key": (summing(), "sensor", "sensor"),
    "no-key": (summing(), None, "key"),
}


@pytest.mark.parametrize(("build", "key", "difference"), DIFFERENT.values(), ids=DIFFERENT)
def test_a_mismatch_says_what_differs_and_changes_nothing(build, key, difference):
    one = record() | {"when": 0, "sensor": "a"}
    graph = tflo.compile(build, key=key)
    graph.push(one | {"x": 3.0, "c": 3.0})
    before = graph.snapshot()
    with pytest.raises(tflo.FingerprintMismatch, match=difference):
        graph.restore(tflo.compile(summing(), key="k").snapshot())
    assert graph.snapshot() == before
    assert ys(graph.push(one)) in ([4.0], [2.0])


def test_the_wiring_is_in_it():
    one, other = timed(lambda x: x.sum(2) - x), timed(lambda x: x - x.sum(2))
    assert fingerprint(one) != fingerprint(other)


def test_every_parameter_of_an_event_is_in_it():
    variants = [
        lambda x: x.tumbling("10ms").sum(),
        lambda x: x.tumbling("12ms").sum(),
        lambda x: x.tumbling("10ms", offset="1ms").sum(),
        lambda x: x.tumbling("10ms", every="5ms").sum(),
        lambda x: x.tumbling("10ms", every="2ms").sum(),
        lambda x: x.tumbling("10ms", empty=True).sum(),
        lambda x: x.session_tumbling("10ms").sum(),
        lambda x: x.session_tumbling("10ms", "20ms").sum(),
        lambda x: x.session_tumbling("10ms", "30ms").sum(),
        lambda x: x.cross(1),
        lambda x: x.cross(2),
        lambda x: x.cross_above(1),
        lambda x: x.cross_under(1),
    ]
    found = {fingerprint(timed(lambda x, make=make: {"y": make(x)})) for make in variants}
    assert len(found) == len(variants)


def test_the_errors_are_tflo_errors():
    assert issubclass(tflo.FingerprintMismatch, tflo.SnapshotError)
    assert issubclass(tflo.SnapshotError, tflo.TfloError)
    assert issubclass(tflo.LimitError, tflo.TfloError)


def test_no_two_built_in_kernels_share_the_name_that_stands_for_them():
    homes = pkgutil.walk_packages(tflo_ops.__path__, "tflo_ops.")
    # The policy languages define no kernel, and need their extras.
    modules = [
        importlib.import_module(home.name) for home in homes if ".policies." not in home.name
    ]
    kernels = {
        value for module in modules for value in vars(module).values() if isinstance(value, Kernel)
    }
    assert len({kernel.name for kernel in kernels}) == len(kernels) > 70
