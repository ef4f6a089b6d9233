"""Shards split the keys as Kafka's Java producer does."""

import msgpack
import numpy as np
import pytest

from tflo.routers import HashShard, LocalShard, ShardRouter, murmur2

# From testMurmur2 in Apache Kafka's UtilsTest, as Java's signed ints.
KAFKA_HASHES = {
    "21": -973932308,
    "foobar": -790332482,
    "a-little-bit-long-string": -985981536,
    "a-little-bit-longer-string": -1486304829,
    "lkjh234lh9fiuh90y23oiuhsafujhadof229phr9h19h89h8": -58897971,
    "abc": 479470107,
}


def owners(key, count=97):
    return [index for index in range(count) if HashShard(index, count).owns(key)]


@pytest.mark.parametrize(("key", "expected"), KAFKA_HASHES.items())
def test_a_key_goes_to_kafkas_partition(key, expected):
    assert murmur2(key.encode()) == expected % 2**32
    assert owners(key) == [(expected & 0x7FFFFFFF) % 97]


def test_text_is_hashed_as_utf8_and_other_keys_as_msgpack():
    assert owners("é") == owners(b"\xc3\xa9")
    assert owners(300) == owners(np.int64(300)) == owners(msgpack.packb(300))
    assert owners(("a", 1, b"b")) == owners(msgpack.packb(["a", 1, b"b"]))


@pytest.mark.parametrize("key", ["", b"", "\ud800", -1, 2**100, (), ("a", -(2**70))], ids=ascii)
def test_every_key_has_one_owner(key):
    assert len(owners(key)) == 1
    assert LocalShard().owns(key)


def test_anything_with_owns_is_a_router():
    class Evens:
        def owns(self, key):
            return key % 2 == 0

    assert all(isinstance(r, ShardRouter) for r in (Evens(), LocalShard(), HashShard(0, 1)))
    assert not isinstance(len, ShardRouter)


@pytest.mark.parametrize(("index", "count"), [(2, 2), (-1, 2), (0, 0)])
def test_an_index_is_below_the_count(index, count):
    with pytest.raises(ValueError, match="0 <= index < count"):
        HashShard(index, count)


@pytest.mark.parametrize("index", ["0", 0.0, True])
def test_an_index_is_an_int(index):
    with pytest.raises(TypeError, match="index must be an int"):
        HashShard(index, 2)
