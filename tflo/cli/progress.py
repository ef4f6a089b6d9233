"""What `tflo run` shows on standard error."""

import sys
import time
from typing import Any, Self

from tflo.files.running import Tally


class Display:
    """On a terminal, a summary and, with `bar`, progress. Elsewhere, only word of late records."""

    def __init__(self, bar: bool) -> None:
        self.watcher = self._update if sys.stderr.isatty() else None
        self._progress: Any = _progress() if bar and self.watcher else None
        self._start = time.monotonic()

    def __enter__(self) -> Self:
        if self._progress:
            self._task = self._progress.add_task("", total=None)
            self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._progress:
            self._progress.stop()

    def _update(self, tally: Tally) -> None:
        if self._progress:
            total = tally.expected and max(tally.expected, tally.records)
            self._progress.update(self._task, completed=tally.records, total=total)

    def close_with(self, tally: Tally) -> None:
        """Sum up a run that has ended well."""
        if self.watcher:
            absent = ", ".join(f"{name} {count:,}" for name, count in tally.absent.most_common())
            sys.stderr.write(
                f"{tally.records:,} rows in, {tally.rows:,} rows out, {tally.keys:,} keys, "
                f"{tally.late:,} late, in {time.monotonic() - self._start:.1f} s\n"
                f"absent: {absent or 'none'}\n"
            )
        elif tally.late:
            sys.stderr.write(f"warning: the policy dropped late rows: {tally.late:,}.\n")


def _progress() -> Any:
    from rich import console, progress

    return progress.Progress(
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.completed:,.0f} rows"),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
