"""The outer layer of a snapshot: a msgpack map with a format version and a checksum.

The keys' state is its last entry but for the checksum, a list of parts. Both writing and reading
take those one at a time.
"""

import hashlib
import io
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, Self

import msgpack

from tflo.errors import SnapshotError

VERSION = 2
Content = dict[str, Any]
_START = msgpack.packb("format") + msgpack.packb("tflo snapshot")
_BIN_32 = b"\xc6"
_CHECKSUM_SIZE = 32
_MOST_ENTRIES = 1 << 18  # in a list or map; all that grows with the keys is stored as bytes
_CHUNK = 1 << 20
_DAMAGE = (ValueError, TypeError, msgpack.UnpackException)


def write(
    out: Callable[[Any], object], head: Content, count: int, parts: Iterable[Content]
) -> None:
    """Write a snapshot that has some entries and then `count` parts."""
    packer, checksum = msgpack.Packer(), hashlib.sha256()
    head = {"format": "tflo snapshot", "version": VERSION, **head}
    start = [packer.pack_map_header(len(head) + 2), *itertools.islice(_pieces(head), 1, None)]
    start += packer.pack("parts"), packer.pack_array_header(count)
    end = [packer.pack("checksum"), packer.pack(bytes(_CHECKSUM_SIZE))[:-_CHECKSUM_SIZE]]
    with ThreadPoolExecutor(1) as pool:  # Hashing takes about as long as making the next part.
        hashed = None
        for pieces in itertools.chain([start], (list(_pieces(part)) for part in parts), [end]):
            if hashed:
                hashed.result()
            update = map(checksum.update, pieces)
            hashed = pool.submit(list, update) if sum(map(len, pieces)) > _CHUNK // 4 else None
            if not hashed:
                list(update)
            for piece in pieces:
                out(piece)
    out(checksum.digest())


def seal(head: Content, count: int = 0, parts: Iterable[Content] = ()) -> bytes:
    """What `write` writes, as bytes."""
    out = io.BytesIO()
    write(out.write, head, count, parts)
    return out.getvalue()


def _pieces(value: Any) -> Iterator[bytes | memoryview]:
    """Encode a value as pieces of msgpack, without copying its large arrays."""
    if isinstance(value, dict):
        yield msgpack.Packer().pack_map_header(len(value))
        for name, part in value.items():
            yield msgpack.packb(name)
            yield from _pieces(part)
    elif isinstance(value, memoryview) and len(value) >= 1 << 16:
        if len(value) >= 1 << 32:
            raise SnapshotError("One part of the state is over 4 GiB. Use more shards.")
        yield from (_BIN_32 + len(value).to_bytes(4, "big"), value)
    else:
        yield msgpack.packb(value)


class Envelope:
    """A snapshot, as bytes or as a file's path, whose checksum and version have been checked."""

    def __init__(self, source: object) -> None:
        self._file: IO[bytes]
        if isinstance(source, os.PathLike):
            self._file = open(source, "rb")  # noqa: PTH123, SIM115
            if not self._file.seekable():  # A pipe can be read only once.
                with self._file:
                    self._file = io.BytesIO(self._file.read())
        elif isinstance(source, bytes | bytearray | memoryview):
            self._file = io.BytesIO(source)
        else:
            raise TypeError(
                f"A snapshot is bytes, but got a {type(source).__name__}. For a file, use load."
            )
        self.head: Content = {}
        """All entries before the parts. Format 1 has no parts, so this is all of it."""
        self._count = self._parts_at = 0
        try:
            self._check_sum()
            self._read_head()
        except BaseException:
            self._file.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    def _check_sum(self) -> None:
        file, checksum = self._file, hashlib.sha256()
        if _START not in file.read(5 + len(_START)):
            raise SnapshotError("This is not a tflo snapshot, or its start is damaged.")
        left = file.seek(0, os.SEEK_END) - _CHECKSUM_SIZE
        file.seek(0)
        while left > 0 and (chunk := file.read(min(left, _CHUNK))):
            checksum.update(chunk)
            left -= len(chunk)
        if checksum.digest() != file.read():
            raise SnapshotError("The snapshot is damaged or cut short: its checksum is wrong.")

    def _unpacker(self, start: int) -> Any:
        self._file.seek(start)
        limits = {"max_array_len": _MOST_ENTRIES, "max_map_len": _MOST_ENTRIES}
        return msgpack.Unpacker(self._file, read_size=_CHUNK // 4, max_buffer_size=0, **limits)

    def _read_head(self) -> None:
        unpacker = self._unpacker(0)
        try:
            for _ in range(unpacker.read_map_header()):
                if (name := unpacker.unpack()) == "parts":
                    self._count, self._parts_at = unpacker.read_array_header(), unpacker.tell()
                    break
                self.head[name] = unpacker.unpack()
        except _DAMAGE as error:
            raise SnapshotError(f"The snapshot is damaged: it is not msgpack ({error}).") from None
        version = self.head.get("version")
        if type(version) is not int or not 1 <= version <= VERSION:
            raise SnapshotError(
                f"The snapshot has format version {str(version)[:20]}, and this tflo reads up to "
                f"{VERSION}. Upgrade tflo."
            )
        if version > 1 and not self._parts_at:
            raise SnapshotError("The snapshot is damaged: it has no list of parts.")

    def parts(self) -> Iterator[Any]:
        """Each part in turn."""
        unpacker = self._unpacker(self._parts_at)
        for _ in range(self._count):
            try:
                part = unpacker.unpack()
            except _DAMAGE as error:
                raise SnapshotError(
                    f"The snapshot is damaged: a part is not msgpack ({error})."
                ) from None
            yield part
