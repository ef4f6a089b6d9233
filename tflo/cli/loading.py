"""Loads a user's Python file, and sets up the log of a command that runs it."""

import contextlib
import importlib.machinery
import importlib.util
import logging
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from tflo.cli.errors import CommandError
from tflo.viz.svg import printable


class _Formatter(logging.Formatter):
    """Escapes control characters, since errors quote events, which may hold anything."""

    def format(self, record: logging.LogRecord) -> str:
        return "\n  ".join(map(printable, super().format(record).split("\n")))


def start_logging() -> None:
    """Send the log to standard error."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("tflo").setLevel(logging.INFO)


def import_app(path: Path) -> ModuleType:
    """Import a file. Its module has the same name at each start, as saved values refer to it."""
    if not path.is_file():
        raise CommandError(f"There is no file {path}.")
    file = path.resolve()
    name = f"tflo_app_{file.stem}" if file.stem in sys.modules else file.stem
    loader = importlib.machinery.SourceFileLoader(name, str(file))
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(file.parent))
    with blaming(path):
        loader.exec_module(module)
    return module


@contextlib.contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turn an exception into a `CommandError` that names its line in the user's file."""
    try:
        yield
    except Exception as error:
        frames, file = traceback.extract_tb(error.__traceback__), str(path.resolve())
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == file]
        where = f"{path}{lines[-1] if lines else ''}"
        raise CommandError(f"{where}: {type(error).__name__}: {error}") from error
