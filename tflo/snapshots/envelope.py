"""The outer layer of a snapshot: a msgpack map with a format version and a checksum."""

import hashlib
import io
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgpack

from tflo.errors import SnapshotError

VERSION = 1
_START = msgpack.packb("format") + msgpack.packb("tflo snapshot")
_BIN_32 = b"\xc6"
_CHECKSUM_SIZE = 32
_MOST_ENTRIES = 1 << 17  # in a list or map; all that grows with the keys is stored as bytes


def seal(content: dict[str, Any]) -> bytes:
    """Encode a snapshot's content, and add the version and the checksum."""
    document = {"format": "tflo snapshot", "version": VERSION, **content}
    pieces = list(_pieces(document | {"checksum": bytes(_CHECKSUM_SIZE)}))
    pieces[-1] = pieces[-1][:-_CHECKSUM_SIZE]
    out, checksum = io.BytesIO(), hashlib.sha256()
    with ThreadPoolExecutor(1) as pool:  # Hashing takes about as long as copying.
        hashed = pool.submit(lambda: list(map(checksum.update, pieces)))
        out.writelines(pieces)
        hashed.result()
    out.write(checksum.digest())
    return out.getvalue()


def _pieces(value: Any) -> Iterator[bytes | memoryview]:
    """Encode a value as pieces of msgpack, without copying its large arrays."""
    if isinstance(value, dict):
        yield msgpack.Packer().pack_map_header(len(value))
        for name, part in value.items():
            yield msgpack.packb(name)
            yield from _pieces(part)
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        yield msgpack.Packer().pack_array_header(len(value))
        for part in value:
            yield from _pieces(part)
    elif isinstance(value, memoryview) and len(value) >= 1 << 16:
        if len(value) >= 1 << 32:
            raise SnapshotError("One part of the state is over 4 GiB. Use more shards.")
        yield from (_BIN_32 + len(value).to_bytes(4, "big"), value)
    else:
        yield msgpack.packb(value)


def unseal(data: object) -> dict[str, Any]:
    """Check a snapshot's checksum and version, and return its content."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(
            f"A snapshot is bytes, but got a {type(data).__name__}. For a file, use load."
        )
    whole = memoryview(data).cast("B")
    if _START not in whole[: 5 + len(_START)].tobytes():
        raise SnapshotError("This is not a tflo snapshot, or its start is damaged.")
    if hashlib.sha256(whole[:-_CHECKSUM_SIZE]).digest() != whole[-_CHECKSUM_SIZE:]:
        raise SnapshotError("The snapshot is damaged or cut short: its checksum is wrong.")
    try:
        content = msgpack.unpackb(whole, max_array_len=_MOST_ENTRIES, max_map_len=_MOST_ENTRIES)
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        raise SnapshotError(f"The snapshot is damaged: it is not msgpack ({error}).") from None
    version = content.get("version") if isinstance(content, dict) else None
    if type(version) is not int or version != VERSION:
        raise SnapshotError(
            f"The snapshot has format version {str(version)[:20]}, and this tflo reads {VERSION}. "
            "Upgrade tflo."
        )
    return dict(content)
