"""Reports the progress of `graph.run` to a bar or to a user's function."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeAlias

from tflo.extras import require

Report: TypeAlias = Callable[[int, int], object]
"""Takes how many records are done, and how many there are."""
Progress: TypeAlias = bool | Report | None
_NO_REPORT = contextlib.nullcontext()


def reporting(progress: Progress) -> contextlib.AbstractContextManager[Report | None]:
    """The function to report to, if any. True opens a bar: a widget in a notebook, or else text."""
    if progress is False or progress is None:
        return _NO_REPORT
    if callable(progress):
        return contextlib.nullcontext(progress)
    if progress is True:
        return _bar()
    raise TypeError(
        f"progress must be True, False or a function of (done, total), but is {progress!r}."
    )


@contextlib.contextmanager
def _bar() -> Iterator[Report]:
    tqdm = require("tqdm.auto", "progress").tqdm
    with tqdm(desc="tflo", unit=" rows", unit_scale=True, total=1) as bar:

        def report(done: int, total: int) -> None:
            if not done:
                bar.reset(total)
            bar.update(done - bar.n)

        yield report
