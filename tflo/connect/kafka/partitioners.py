"""The partition to which a producer sends a key."""

import zlib
from collections.abc import Callable
from typing import Any, Literal

from tflo.routers import key_bytes, murmur2_partition

Partitioner = Literal["murmur2", "crc32"] | Callable[[Any, int], int]

_NAMED: dict[str, Callable[[Any, int], int]] = {
    "murmur2": murmur2_partition,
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
