"""`tflo serve`."""

import asyncio
import importlib.machinery
import importlib.util
import logging
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Annotated

import typer
from typer import Option

from tflo.cli.errors import CommandError, printable
from tflo.extras import require


class _Formatter(logging.Formatter):
    """Errors quote events, which may hold anything."""

    def format(self, record: logging.LogRecord) -> str:
        return "\n  ".join(map(printable, super().format(record).split("\n")))


def _start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("tflo").setLevel(logging.INFO)


def _import(path: Path) -> ModuleType:
    """Import it under a name that is the same at each start, since saved values refer to it."""
    if not path.is_file():
        raise CommandError(f"There is no file {path}.")
    file = path.resolve()
    name = f"tflo_app_{file.stem}" if file.stem in sys.modules else file.stem
    loader = importlib.machinery.SourceFileLoader(name, str(file))
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(file.parent))
    try:
        loader.exec_module(module)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(file)]
        where = f"{path}{lines[-1] if lines else ''}"
        raise CommandError(f"{where}: {type(error).__name__}: {error}") from error
    return module


def serve(
    app: Annotated[Path | None, typer.Argument(help="A Python file that defines graphs.")] = None,
    packages: Annotated[Path | None, Option(help="A folder of archives to keep loaded.")] = None,
    store: Annotated[
        str, Option(envvar="TFLO_STORE", help="A database URL, a SQLite file, or 'memory'.")
    ] = "tflo.db",
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any that is free.")] = 8750,
    retention: Annotated[int, Option(min=1, help="How many fires a reactor keeps.")] = 10_000,
    max_bytes: Annotated[int, Option(min=1, help="The largest body or message.")] = 1 << 20,
    reset_changed: Annotated[
        bool, Option("--reset-changed", help="Start a window graph afresh if it has changed.")
    ] = False,
) -> None:
    """Run reactors and serve them. SIGTERM or Ctrl-C drains and stops."""
    if app is None and packages is None:
        raise CommandError("There is nothing to serve. Give a Python file, --packages, or both.")
    if packages and not packages.is_dir():
        raise CommandError(f"There is no folder {packages}.")
    for name in ("fastapi", "uvicorn", "websockets", "prometheus_client"):
        require(name, "server")
    from tflo.reactor import Runtime
    from tflo.reactor.server import serving

    _start_logging()
    module = _import(app) if app else None
    runtime = (Runtime if app else Runtime.empty)(
        store=None if store == "memory" else store, retention=retention, reset_changed=reset_changed
    )
    on_start = getattr(module, "on_start", None)
    asyncio.run(
        serving.serve(
            runtime, host=host, port=port, packages=packages, max_bytes=max_bytes, on_start=on_start
        )
    )
