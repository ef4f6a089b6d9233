"""Checks that a graph gives the same rows however it is fed."""

from __future__ import annotations

import random
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Unpack

from tflo.options import GraphOptions

if TYPE_CHECKING:  # Importing this module does not load numba.
    from tflo.graph import Build


def check(
    build: Build,
    records: Iterable[Any],
    *,
    sources: Mapping[str, Iterable[Any]] | None = None,
    seed: int = 0,
    **options: Unpack[GraphOptions],
) -> None:
    """Raise AssertionError unless every way to feed a graph gives the rows that `push` gives.

    It tries a list, an iterator, an async iterator, each installed frame library that can hold the
    records, several thread counts, random cuts with and without a snapshot at each, and a `peek`
    before each record. `records` may include ticks, `sources` has the records of each side source
    and table, `seed` chooses the cuts, and the options are those of `tflo.compile`.

    >>> check(lambda t: t.prop("x").mean(2), [{"id": n % 2, "x": n} for n in range(9)], key="id")
    """
    __tracebackhide__ = True
    from tflo.testing.comparison import Comparison

    sides = {name: list(own) for name, own in (sources or {}).items()}
    comparison = Comparison(build, list(records), sides, options)
    for name, run in comparison.runs(random.Random(seed)):
        try:
            rows = run()
        except Exception as error:
            raise AssertionError(f"{name} raised {error!r}, and push did not.") from error
        if difference := comparison.difference(rows):
            raise AssertionError(f"{name} differs from push {difference}")
