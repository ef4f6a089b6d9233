"""Settings for the whole suite: seeded Hypothesis, and a compile cache that is not the user's."""

import gc
import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.interfaces", "tests.processes")

# An example that meets a new graph shape compiles it, so no deadline can hold.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """The modules and tests stay to the end, so no garbage collection need look at them again."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_configure(config):
    if "TFLO_CACHE_DIR" in os.environ:
        return
    if hasattr(config, "cache"):
        os.environ["TFLO_CACHE_DIR"] = str(config.cache.mkdir("tflo") / "compiled")
    else:
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["TFLO_CACHE_DIR"] = folder.name
