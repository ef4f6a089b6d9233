"""Shard routers, which decide the keys that a graph owns when several graphs share a stream."""

import functools
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import msgpack

_SEED = 0x9747B28C
_MIX = 0x5BD1E995
_WORD = 0xFFFFFFFF


@runtime_checkable
class ShardRouter(Protocol):
    """Says which keys a graph keeps state for."""

    def owns(self, key: Any, /) -> bool:
        """Whether this shard handles the key."""


@dataclass(frozen=True)
class LocalShard:
    """Owns every key."""

    def owns(self, key: object) -> bool:
        """Always true."""
        return True


@dataclass(frozen=True)
class HashShard:
    """Owns the keys that Kafka's Java producer sends to partition `index` of `count`.

    A str is hashed as UTF-8, bytes as they are, and any other key as msgpack.

    >>> [HashShard(index, 3).owns("foobar") for index in range(3)]
    [True, False, False]
    """

    index: int
    count: int

    def __post_init__(self) -> None:
        for name in ("index", "count"):
            value = getattr(self, name)
            if isinstance(value, bool) or not hasattr(value, "__index__"):
                raise TypeError(f"A shard's {name} must be an int, but is {value!r}.")
            object.__setattr__(self, name, int(value))
        if not 0 <= self.index < self.count:
            raise ValueError(f"{self} is no shard. It needs 0 <= index < count.")

    def owns(self, key: object) -> bool:
        """Whether the key's hash falls to this shard."""
        return murmur2_partition(key, self.count) == self.index


def murmur2_partition(key: object, count: int) -> int:
    """The one of `count` partitions to which Kafka's Java producer sends a key."""
    return (murmur2(key_bytes(key)) & 0x7FFFFFFF) % count


def key_bytes(key: object) -> bytes:
    """The bytes of a key that are hashed, and that a Kafka message carries as its key."""
    if isinstance(key, str):
        return key.encode("utf-8", "surrogatepass")
    if isinstance(key, bytes):
        return key
    return bytes(msgpack.packb(key, default=_packable, unicode_errors="surrogatepass"))


def _packable(part: Any) -> object:
    """Convert a NumPy int for msgpack, or encode an int beyond 64 bits as a snapshot does."""
    if not hasattr(part, "__index__"):
        raise TypeError(f"A key is a str, int or bytes, or a tuple of them, but got {part!r}.")
    number = int(part)
    if -(2**63) <= number < 2**64:
        return number
    return msgpack.ExtType(0, number.to_bytes(number.bit_length() // 8 + 1, signed=True))


@functools.lru_cache(maxsize=256)
def _word_reader(count: int) -> Callable[[bytes], tuple[int, ...]]:
    return struct.Struct(f"<{count}I").unpack_from


def murmur2(data: bytes) -> int:
    """Appleby's 32-bit MurmurHash2 with Kafka's seed, unsigned."""
    size = len(data)
    state = _SEED ^ size
    for word in _word_reader(size >> 2)(data):
        mixed = word * _MIX & _WORD
        state = (state * _MIX ^ (mixed ^ mixed >> 24) * _MIX) & _WORD
    if size & 3:
        state = (state ^ int.from_bytes(data[size & ~3 :], "little")) * _MIX & _WORD
    state = (state ^ state >> 13) * _MIX & _WORD
    return state ^ state >> 15
