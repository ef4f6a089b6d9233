"""The disk cache of compiled code.

numba's own cache does not notice that a callee changed, and runs damaged object code. Here an
entry is named by everything that shaped it and carries a checksum. An entry that cannot be read
or written is compiled again.

The cache has a folder for each version of tflo's source. An entry's modification time is that of
its last use, and the least recently used entries are deleted when all together pass `MOST_BYTES`.
"""

import contextlib
import functools
import hashlib
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, compiler, serialize


@dataclass
class Statistics:
    """How many functions this process has compiled, and how many it has loaded instead."""

    compiled: int = 0
    loaded: int = 0


statistics = Statistics()
MOST_BYTES = 500_000_000
_BYTES_BETWEEN_TRIMS = 10_000_000
_DIGEST = re.compile("[0-9a-f]{24}")
_DRAFT = "tflo-draft-"
"""The start of the name of an entry that is still being written, or whose writer was killed."""
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_FLAGS = ("NUMBA_", "TFLO_TARGET")
"""How the names of the environment variables that change compiled code start."""
_UNCOMPILED = ("cli", "connect", "files", "reactor", "runner", "store", "viz")
"""Layers above the engine. None of their source reaches compiled code."""


def digest(*parts: object) -> str:
    """A short hash of the `repr` of some values."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


@functools.cache
def source_digest(package: str) -> str:
    """A hash of the source files of an imported top-level package."""
    root = Path(sys.modules[package].__path__[0])
    files = [p for p in root.rglob("*.py") if p.relative_to(root).parts[0] not in _UNCOMPILED]
    return digest(*(hashlib.sha256(p.read_bytes()).digest() for p in sorted(files)))


def _private_folder() -> Path:
    """The cache folder. Its entries are code, so nobody else may be able to write there."""
    root = Path(
        os.environ.get("TFLO_CACHE_DIR")
        or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tflo")
    )
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = root / source_digest("tflo")
    folder.mkdir(mode=0o700, exist_ok=True)
    if not _is_private(folder.stat()):
        raise PermissionError(f"others can write to {folder}")
    return folder


def _is_private(status: os.stat_result) -> bool:
    if not hasattr(os, "getuid"):
        return True
    return status.st_uid == os.getuid() and not status.st_mode & 0o022


class MemoryOnly(caching.NullCache):  # type: ignore[misc]
    """A cache that stores nothing, for users' functions, whose callees may change unnoticed."""

    def save_overload(self, signature: Any, result: Any) -> None:
        statistics.compiled += 1


class DiskCache(MemoryOnly):
    """The stored compilations of one function. `identity` holds its name and its source hash."""

    _until_trim = 0
    """How many more bytes this process may write before it trims the cache."""

    def __init__(self, identity: tuple[object, ...]) -> None:
        self._identity = identity

    def _path(self, signature: Any, context: Any) -> Path:
        tools = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        flags = sorted(item for item in os.environ.items() if item[0].startswith(_FLAGS))
        processor = context.codegen().magic_tuple()
        return _private_folder() / digest(self._identity, signature, tools, flags, processor)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            path = self._path(signature, context)
            entry = path.read_bytes()
        except (OSError, RuntimeError):
            return None
        if not (code := _code_in(path, entry)):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        statistics.loaded += 1
        # numba's own serialisation of code that this user compiled: never users' data.
        return compiler.CompileResult._rebuild(context, *serialize.loads(code))

    def save_overload(self, signature: Any, result: Any) -> None:
        super().save_overload(signature, result)
        code = serialize.dumps(result._reduce())
        with contextlib.suppress(OSError, RuntimeError):
            path = self._path(signature, result.target_context)
            handle, draft = tempfile.mkstemp(prefix=_DRAFT, dir=path.parent)
            try:
                with os.fdopen(handle, "wb") as file:
                    file.write(_checksum(path, code) + code)
                Path(draft).replace(path)
            finally:
                Path(draft).unlink(missing_ok=True)
            DiskCache._until_trim -= len(code)
            if DiskCache._until_trim < 0:
                DiskCache._until_trim = _BYTES_BETWEEN_TRIMS
                trim(path.parent.parent, MOST_BYTES)


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def _code_in(path: Path, entry: bytes) -> bytes | None:
    """The code in a file's content, or None if that is damaged or is not an entry at all."""
    checksum, code = entry[:_CHECKSUM_SIZE], entry[_CHECKSUM_SIZE:]
    return code if checksum == _checksum(path, code) else None


def trim(root: Path, most_bytes: int) -> None:
    """Delete the least recently used entries of a cache until the rest fit in `most_bytes`.

    It needs no lock: a process that loses an entry, or its folder, compiles that function again.
    """
    for _, size, name in sorted(_candidates(root), reverse=True):
        most_bytes -= size
        if most_bytes < 0:
            path = Path(name)
            with contextlib.suppress(OSError):
                # The root may be shared with other programs. A checksum proves a file to be ours.
                if path.name.startswith(_DRAFT) or _code_in(path, path.read_bytes()):
                    path.unlink()
                    path.parent.rmdir()  # This fails unless the folder is now empty.


def _candidates(root: Path) -> Iterator[tuple[int, int, str]]:
    """The time of last use, size and path of each file that is named and placed like an entry."""
    for folder in root.iterdir():
        if not _DIGEST.fullmatch(folder.name) or folder.is_symlink():
            continue
        with contextlib.suppress(OSError), os.scandir(folder) as files:
            for file in files if _is_private(folder.stat()) else ():
                is_named = _DIGEST.fullmatch(file.name) or file.name.startswith(_DRAFT)
                with contextlib.suppress(OSError):
                    if is_named and file.is_file(follow_symlinks=False):
                        status = file.stat()
                        yield status.st_mtime_ns, status.st_size, file.path
