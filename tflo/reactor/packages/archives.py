"""Writes a package's archive, and unpacks one within limits."""

import io
import os
import shutil
import stat
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from tflo import atomic_write
from tflo.reactor.errors import PackageError
from tflo.reactor.packages import manifests
from tflo.reactor.packages.manifests import Manifest

SUFFIX = ".tflo"
MOST_ENTRIES = 2_000
MOST_DEPTH = 32
MOST_BYTES = 2**27
"""The limit on an archive's own size, and on the sum of its files' sizes."""

_UNIX = 3
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError)


def pack(directory: str | os.PathLike[str], output: str | os.PathLike[str] | None = None) -> Path:
    """Make an archive of a folder of code with a `package.toml`, and give its path.

    `output` is a file that ends in ".tflo", or else a folder, by default the current one, which
    gets "<name>.tflo". The file appears at once and whole, so a server may be watching there.
    The code is checked for syntax, and is not run. The same files always give the same bytes.
    """
    root = Path(directory)
    if not (root / manifests.FILE).is_file():
        raise PackageError(f"{root} has no {manifests.FILE}, so it is not a package.")
    manifest = manifests.parse((root / manifests.FILE).read_bytes())
    files = {path.relative_to(root).as_posix(): path for path in _files(root)}
    _check_limits(files, sum(path.stat().st_size for path in files.values()))
    entry_modules(manifest, files)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, path in files.items():
            data = path.read_bytes()
            if name.endswith(".py"):
                _check_syntax(name, data)
            entry = zipfile.ZipInfo(name)
            entry.create_system = _UNIX  # The default depends on the platform.
            entry.external_attr = (stat.S_IFREG | 0o644) << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    target = Path(output or ".")
    if target.suffix != SUFFIX or target.is_dir():
        target /= manifest.name + SUFFIX
    target.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write.draft_of(target, atomic_write.USUAL) as draft:
        draft.write_bytes(buffer.getvalue())
        atomic_write.publish({target: draft})
    return target


def _files(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir(), key=lambda path: path.name):
        if path.name.startswith(".") or path.name == "__pycache__":
            continue
        if path.is_symlink():
            raise PackageError(f"{path} is a link, which a package cannot hold. Copy it in.")
        if path.is_dir():
            if not (path / "pyvenv.cfg").exists():
                yield from _files(path)
        elif path.is_file() and path.suffix not in (SUFFIX, ".pyc"):
            yield path


def _check_syntax(name: str, code: bytes) -> None:
    try:
        compile(code, name, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        raise PackageError(f"{name} is not valid Python: {error}") from None


def _check_limits(names: Collection[str], size: int) -> None:
    if len(names) > MOST_ENTRIES:
        raise PackageError(
            f"The package has {len(names):,} entries. The limit is {MOST_ENTRIES:,}."
        )
    if size > MOST_BYTES:
        raise PackageError(f"The package expands to {size:,} bytes. The limit is {MOST_BYTES:,}.")
    for name in names:
        parts = name.removesuffix("/").split("/")
        if {"", ".", ".."}.intersection(parts) or "\\" in name or ":" in name:
            raise PackageError(f"The path {name!r} could lead outside the package's folder.")
        if len(parts) > MOST_DEPTH:
            raise PackageError(f"The path {name!r} is deeper than the limit of {MOST_DEPTH}.")


def entry_modules(manifest: Manifest, files: Collection[str]) -> list[str]:
    """The dotted names of the modules to import, after any `__init__.py` at the top."""
    if manifest.entry is not None:
        stem = manifest.entry.removesuffix(".py").replace(".", "/")
        if f"{stem}.py" not in files and f"{stem}/__init__.py" not in files:
            raise PackageError(f"The entry {manifest.entry!r} is not a module of the package.")
        return [] if stem == "__init__" else [stem.replace("/", ".")]
    if "app.py" in files:
        return ["app"]
    stems = [name[:-3] for name in sorted(files) if name.endswith(".py") and "/" not in name]
    modules = [s for s in stems if not s.startswith(("_", ".", "test_", "conftest", "setup"))]
    if not modules and "__init__.py" not in files:
        raise PackageError(
            f"The package has no module at its top. Name an entry in {manifests.FILE}."
        )
    return modules


class Archive:
    """A checked archive. It is held in memory, so that a change to its file cannot affect it."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size > MOST_BYTES:
                raise PackageError(f"The archive has {size:,} bytes. The limit is {MOST_BYTES:,}.")
            self.data = file.read(size)
        try:
            self._zip = zipfile.ZipFile(io.BytesIO(self.data))
            self.names = self._zip.namelist()
            self._check()
            with self._zip.open(manifests.FILE) as member:
                self.manifest = manifests.parse(member.read(manifests.MOST_BYTES + 1))
        except _DAMAGE as error:
            raise PackageError(f"The archive is damaged or incomplete: {error}") from None

    def _check(self) -> None:
        entries = self._zip.infolist()
        _check_limits(self.names, sum(entry.file_size for entry in entries))
        if len(set(self.names)) < len(self.names):
            raise PackageError("The archive holds the same path twice.")
        for entry in entries:
            if stat.S_IFMT(entry.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
                raise PackageError(f"{entry.filename!r} is a link or a device, not a plain file.")
            # zipfile bounds what one read expands to only for these two methods.
            is_plain = entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            if not is_plain or entry.flag_bits & 1:
                raise PackageError(f"{entry.filename!r} is encrypted, or not stored or deflated.")
        if manifests.FILE not in self.names:
            raise PackageError(f"The archive has no {manifests.FILE} at its top.")

    def unpack(self, folder: Path) -> None:
        """Write the files into an empty folder. None is read past the size that it declares."""
        try:
            for entry in self._zip.infolist():
                if entry.is_dir():
                    continue
                path = folder.joinpath(*PurePosixPath(entry.filename).parts)
                path.parent.mkdir(parents=True, exist_ok=True)
                with self._zip.open(entry) as member, path.open("xb") as file:
                    shutil.copyfileobj(member, file)
        except (*_DAMAGE, OSError) as error:
            raise PackageError(f"The archive cannot be unpacked: {error}") from None
