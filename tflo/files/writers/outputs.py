"""Opens the output of a run. A file is written under a temporary name until it is complete."""

import contextlib
import gzip
import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tflo.atomic_write import draft_of, sync
from tflo.files.errors import FileError
from tflo.files.inputs import FORMATS, format_of
from tflo.files.writers.parquet_writer import ParquetWriter
from tflo.files.writers.text_writer import TextWriter

_SYNC_SECONDS = 0.1


def draft_in(stack: contextlib.ExitStack, path: Path, mode: int) -> Path:
    """Make the temporary file that will replace `path`. It lasts as long as `stack`."""
    if path.exists() and not path.is_file():
        raise FileError(f"{path} cannot be replaced: it is not a plain file.")
    try:
        return stack.enter_context(draft_of(path, mode))
    except OSError as error:
        raise FileError(f"{path} cannot be written: {error.strerror}.") from None


@contextlib.contextmanager
def _syncing(path: Path) -> Iterator[None]:
    """Send a file to the disk as it grows, so that `publish` has little to wait for."""
    done = threading.Event()

    def keep_up() -> None:
        # The writer may rename the file to write it again, which Windows refuses while it is open.
        while os.name == "posix" and not done.wait(_SYNC_SECONDS):
            with contextlib.suppress(FileNotFoundError):
                sync(path)

    with ThreadPoolExecutor(1) as pool:
        syncs = pool.submit(keep_up)
        try:
            yield
        finally:
            done.set()
        syncs.result()


def output_format(path: Path | None, chosen: str | None) -> str:
    """The format to write: the one that was chosen, or else the one that the name implies."""
    kind = chosen or (format_of(path) if path else "csv")
    if kind is None:
        raise FileError(
            f"The name {path} tells no format. End it in {', '.join(FORMATS)}, or give --to."
        )
    if kind == "parquet" and (path is None or path.suffix.lower() == ".gz"):
        raise FileError("Parquet needs a file of its own. Give -o NAME.parquet.")
    return kind


@contextlib.contextmanager
def writer_for(kind: str, draft: Path | None, packed: bool) -> Iterator[Any]:
    """Open a writer to a file, or else to standard output. `packed` asks for gzip."""
    if draft is None:
        yield TextWriter(sys.stdout.buffer, kind)
    elif kind == "parquet":
        with _syncing(draft), ParquetWriter(draft) as writer:
            yield writer
    else:
        with _syncing(draft), draft.open("wb") as file:
            stream: Any = gzip.GzipFile("", "wb", 3, file, 0) if packed else file
            with stream:
                yield TextWriter(stream, kind)
