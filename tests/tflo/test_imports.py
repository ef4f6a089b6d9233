"""Frame libraries load only when the user brings one."""

import tflo
from tests import processes

IMPORTS = """
    import sys

    def loaded():
        print(sorted({"pandas", "polars", "pyarrow"} & set(sys.modules)))

    import tflo
    loaded()

    from tests.graphs import recent_sum, record
    graph = tflo.compile(recent_sum, key="k")
    graph.push(record())
    loaded()

    import numpy as np
    graph.run({"k": np.array(["a"]), "ts": np.zeros(1), "x": np.ones(1)}, reasons=True)
    loaded()

    import polars as pl
    graph.run(pl.DataFrame([record()]), reasons=True)
    loaded()
"""


def test_no_frame_library_is_loaded_but_the_one_in_use():
    assert processes.run(IMPORTS) == ["[]", "[]", "[]", "['polars']"]


def test_every_public_name_exists():
    assert {"compile", "stream", "Absent", "OutOfOrderPolicy", "Graph", "Row"} <= set(tflo.__all__)
    assert [name for name in tflo.__all__ if not hasattr(tflo, name)] == []


def test_an_unknown_name_is_an_attribute_error():
    assert not hasattr(tflo, "no_such_name")
