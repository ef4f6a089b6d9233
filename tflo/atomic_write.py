"""Replaces files so that a crash leaves either the old one or the new one, whole."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

PRIVATE, USUAL = 0o600, 0o666


@contextlib.contextmanager
def draft_of(path: Path, mode: int) -> Iterator[Path]:
    """Make a draft: an empty temporary file beside `path`, which is removed unless it is published.

    The published file has the permissions of the file that it replaces, or else `mode`.
    """
    real = path.resolve()
    real.parent.stat()  # So that the error for a missing folder names it, and not the draft.
    draft = real.with_name(f".{real.name[:100]}.{secrets.token_hex(4)}.tmp")
    draft.touch(PRIVATE if real.exists() else mode, exist_ok=False)
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def sync(path: Path) -> None:
    """Wait until a file is on the disk."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def publish(drafts: Mapping[Path, Path]) -> None:
    """Replace each file by its draft, in order, once all drafts are on the disk."""
    for draft in drafts.values():
        sync(draft)
    for path, draft in drafts.items():
        if (real := path.resolve()).exists():
            shutil.copymode(real, draft)
        draft.replace(real)
        if os.name == "posix":  # The new name must reach the disk too, and before the next.
            folder = os.open(real.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


def write_whole(path: Path, data: bytes) -> None:
    """Replace one file, which is private to the user if it is new."""
    with draft_of(path, PRIVATE) as draft:
        draft.write_bytes(data)
        publish({path: draft})
