"""Tells a person at a terminal or in a notebook that a long wait is for the compiler."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

_PATIENCE = 2.0
"""After so many seconds of one wait, the notice is shown."""
_PAUSE = 1.0
"""A compilation that starts within so many seconds of the last one is part of the same wait."""
_NOTEBOOKS = ("ipykernel", "marimo")
_TEXT = "tflo: compiling. This can take a while the first time."


def _is_watched() -> bool:
    """Whether the standard error stream is a terminal or a notebook's cell."""
    with contextlib.suppress(AttributeError, OSError, ValueError):
        return type(sys.stderr).__module__.startswith(_NOTEBOOKS) or sys.stderr.isatty()
    return False


class CompileNotice:
    """Shows one line for each long wait, which is usually a series of short compilations."""

    def __init__(self) -> None:
        self._began = self._ended = -float("inf")
        self._is_shown = False

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """Count the time of a compilation. Only one may be counted at a time."""
        now = time.monotonic()
        if now - self._ended > _PAUSE:
            self._began, self._is_shown = now, False
        # One function can keep LLVM busy for seconds, so the notice comes from a thread.
        timer = threading.Timer(self._began + _PATIENCE - now, self._show)
        try:
            if not self._is_shown and _is_watched():
                with contextlib.suppress(RuntimeError):  # There may be no room for a thread.
                    timer.start()
            yield
        finally:
            timer.cancel()
            if timer.is_alive():
                timer.join()
            self._ended = time.monotonic()

    def _show(self) -> None:
        self._is_shown = True
        with contextlib.suppress(OSError, ValueError):
            sys.stderr.write(f"{_TEXT}\n")
            sys.stderr.flush()
