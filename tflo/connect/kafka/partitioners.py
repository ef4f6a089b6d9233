"""The partition to which a producer sends a key."""

import zlib
from collections.abc import Callable
from typing import Any, Literal

import msgpack

from tflo.routers import _packable, murmur2

Partitioner = Literal["murmur2", "crc32"] | Callable[[Any, int], int]


def key_bytes(key: object) -> bytes:
    """A key as a message carries it, and as `HashShard` hashes it."""
    if isinstance(key, str):
        return key.encode("utf-8", "surrogatepass")
    if isinstance(key, bytes):
        return key
    return bytes(msgpack.packb(key, default=_packable, unicode_errors="surrogatepass"))


_NAMED: dict[str, Callable[[Any, int], int]] = {
    "murmur2": lambda key, count: (murmur2(key_bytes(key)) & 0x7FFFFFFF) % count,
    "crc32": lambda key, count: zlib.crc32(key_bytes(key)) % count,
}


def function_of(partitioner: Partitioner) -> Callable[[Any, int], int]:
    """A function of a key and the number of partitions.

    >>> function_of("murmur2")("foobar", 3), function_of("crc32")("foobar", 3)
    (0, 2)
    """
    if callable(partitioner):
        return partitioner
    if partitioner not in _NAMED:
        raise ValueError(
            'partitioner must be "murmur2" (the Java producer\'s), "crc32" (librdkafka\'s) or a '
            f"function of a key and the number of partitions, but is {partitioner!r}."
        )
    return _NAMED[partitioner]
