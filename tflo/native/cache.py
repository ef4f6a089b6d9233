"""The disk cache of compiled code.

numba's own cache does not notice that a callee changed, and runs damaged object code. Here an
entry is named by everything that shaped it and carries a checksum. An entry that cannot be read
or written is compiled again.
"""

import contextlib
import functools
import hashlib
import os
import sys
import tempfile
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
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_UNCOMPILED = ("cli", "connect", "files", "reactor", "store", "viz")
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
    status = folder.stat()
    if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        raise PermissionError(f"others can write to {folder}")
    return folder


class MemoryOnly(caching.NullCache):  # type: ignore[misc]
    """A cache that stores nothing, for users' functions, whose callees may change unnoticed."""

    def save_overload(self, signature: Any, result: Any) -> None:
        statistics.compiled += 1


class DiskCache(MemoryOnly):
    """The stored compilations of one function. `identity` holds its name and its source hash."""

    def __init__(self, identity: tuple[object, ...]) -> None:
        self._identity = identity

    def _path(self, signature: Any, context: Any) -> Path:
        tools = sys.version, numba.__version__, llvmlite.__version__, np.__version__
        flags = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
        processor = context.codegen().magic_tuple()
        return _private_folder() / digest(self._identity, signature, tools, flags, processor)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            path = self._path(signature, context)
            entry = path.read_bytes()
        except (OSError, RuntimeError):
            return None
        checksum, code = entry[:_CHECKSUM_SIZE], entry[_CHECKSUM_SIZE:]
        if checksum != _checksum(path, code):
            return None
        statistics.loaded += 1
        # numba's own serialisation of code that this user compiled: never users' data.
        return compiler.CompileResult._rebuild(context, *serialize.loads(code))

    def save_overload(self, signature: Any, result: Any) -> None:
        super().save_overload(signature, result)
        code = serialize.dumps(result._reduce())
        with contextlib.suppress(OSError, RuntimeError):
            path = self._path(signature, result.target_context)
            handle, draft = tempfile.mkstemp(dir=path.parent)
            try:
                with os.fdopen(handle, "wb") as file:
                    file.write(_checksum(path, code) + code)
                Path(draft).replace(path)
            finally:
                Path(draft).unlink(missing_ok=True)


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()
