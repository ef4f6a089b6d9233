"""Batches of a few rows, so that short inputs are cut many times."""

import pytest

from tflo.lazy import inputs


@pytest.fixture(autouse=True)
def short_batches(monkeypatch):
    monkeypatch.setattr(inputs, "BATCH_ROWS", 7)
