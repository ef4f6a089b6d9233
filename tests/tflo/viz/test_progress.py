"""A run tells how far it is, and gives what it would have given."""

import sys
import threading

import numpy as np
import pandas as pd
import polars as pl
import pytest

import tflo
import tflo.pandas
import tflo.polars
from tests.graphs import recent_sum

COUNT = 50_000
ROWS = np.arange(COUNT)
FRAME = pl.DataFrame({"k": ROWS % 50, "ts": ROWS, "x": np.sin(ROWS)})


@pytest.mark.parametrize("threads", [1, 2])
def test_a_function_hears_of_each_step_in_the_callers_thread(threads):
    calls, callers = [], set()

    def report(done, total):
        calls.append((done, total))
        callers.add(threading.current_thread())

    watched, plain = (tflo.compile(recent_sum, key="k", threads=threads) for _ in range(2))
    assert watched.run(FRAME, progress=report).equals(plain.run(FRAME))
    assert (calls[0], calls[-1]) == ((0, COUNT), (COUNT, COUNT))
    assert calls == sorted(set(calls))
    assert len(calls) > 20
    assert callers == {threading.current_thread()}
    assert watched.snapshot() == plain.snapshot()


def test_a_bad_last_record_leaves_the_graph_as_it_was():
    graph = tflo.compile(recent_sum, key="k")
    before = graph.snapshot()
    with pytest.raises(tflo.OutOfOrderError):
        graph.run(pl.concat([FRAME, FRAME.head(1)]), progress=True)
    assert graph.snapshot() == before


@pytest.mark.parametrize("frame", [FRAME, pd.DataFrame(FRAME.to_dict())], ids=["polars", "pandas"])
def test_an_accessor_shows_a_bar_on_standard_error(frame, capsys):
    assert frame.tflo(recent_sum, key="k", progress=True).equals(frame.tflo(recent_sum, key="k"))
    printed = capsys.readouterr()
    assert not printed.out
    assert "100%" in printed.err
    assert "50.0k/50.0k" in printed.err


def test_what_progress_needs_is_named(monkeypatch):
    graph = tflo.compile(recent_sum, key="k")
    with pytest.raises(TypeError, match="progress must be"):
        graph.run(FRAME, progress="yes")
    for name in [name for name in sys.modules if name.startswith("tqdm")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setattr(sys, "path", [])
    with pytest.raises(ModuleNotFoundError, match=r"\[progress\]"):
        graph.run(FRAME, progress=True)
