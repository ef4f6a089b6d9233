"""Python values as msgpack, with no pickle.

Plain data is plain msgpack. Any other value is a tagged array: an empty extension whose type is a
`Tag`, followed by the value's parts.

- `pack` and `unpack` are for snapshots. They limit the depth, and know only the classes that the
  caller lists. An int beyond 64 bits is an extension of type 0, in big-endian two's complement.
  The records that a graph holds may also have whatever a store takes, under `Tag.ENCODED`.
- `encode` and `decode` are for a reactor's store. They also take sets, arrays and users' classes,
  and leave plain data to msgpack's C code. A scalar that msgpack lacks, such as a time, is an
  extension of type `Tag.SCALAR` that holds what `pack` gives for it.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgpack
import numpy as np

from tflo.absent import Absent
from tflo.rows import Record
from tflo.serialization import instances, tags
from tflo.serialization.tags import Tag

DEEPEST = 100
_BIG_INT = 0
_SHORT = 4096
_LARGE = 1 << 20
_SCALARS = frozenset({type(None), bool, int, float, str, bytes, msgpack.Timestamp})
_DAMAGE = (ValueError, TypeError, LookupError, ArithmeticError, msgpack.UnpackException)
_MARKS = {tag: msgpack.ExtType(int(tag), b"") for tag in Tag}
_TUPLE_MARK, _INSTANCE_MARK = _MARKS[Tag.STORED_TUPLE], _MARKS[Tag.INSTANCE]
_START_OF_A_MARK = b"\xc7\x00"
_STORE_TAGS = {int(tag): tag for tag in Tag if tag >= Tag.SCALAR}

_read = functools.partial(msgpack.unpackb, strict_map_key=False, unicode_errors="surrogatepass")


def pack(value: object, classes: Sequence[type] = (), *, encodes: bool = False) -> bytes:
    """A value as bytes. `classes` lists the enums and named tuples that keep their class.

    Any other subclass of a plain type, and a NumPy scalar, is packed as the plain value. With
    `encodes`, each part that `encode` keeps better, such as a set or a dataclass, is left to that.

    >>> unpack(pack({("orders", 3): 2**70, "why": Absent.Late}))
    {('orders', 3): 1180591620717411303424, 'why': Absent.Late}
    """
    return _write(_lower(value, classes, encodes, DEEPEST), _pack_big_int)


def unpack(data: bytes | memoryview, classes: Sequence[type] | None = ()) -> Any:
    """The value that `pack` was given, with the same `classes`. Damage raises ValueError.

    If they are None, an enum's member comes back as its name, and a named tuple as a tuple.
    """
    options = {"use_list": False, "ext_hook": _snapshot_extension}
    try:
        try:
            # Short containers need no check of their lengths, which would copy all the data.
            tree = _read(data, **options, max_array_len=_SHORT, max_map_len=_SHORT)
        except ValueError:
            _check_lengths(data)
            tree = _read(data, **options)
        return _lift(tree, classes, DEEPEST)
    except _DAMAGE as error:
        raise _damaged(error) from error


def pack_keys(keys: Sequence[object]) -> bytes:
    """Plain keys as one array, in which a tuple is an array too."""
    return _write(keys, _pack_big_int)


def unpack_keys(data: bytes | memoryview) -> tuple[Any, ...]:
    """The keys that `pack_keys` was given. The caller checks that each is of a key's type."""
    try:
        _check_lengths(data)
        keys = _read(data, use_list=False, ext_hook=_unpack_big_int, max_map_len=0)
    except _DAMAGE as error:
        raise _damaged(error) from error
    if type(keys) is not tuple:
        raise ValueError("The data is damaged: the keys are not an array.")
    return keys


def encode(value: object) -> bytes:
    """A value as a store keeps it. A value that cannot be kept raises TypeError or ValueError.

    >>> decode(encode({"pair": (1, 2), "seen": {3}}))
    {'pair': (1, 2), 'seen': {3}}
    """
    try:
        data = _packer.pack(value)
    except UnicodeEncodeError:
        return _write(value, _lower_one_level, strict_types=True)
    if len(data) > _LARGE:  # A packer never shrinks its buffer.
        _packer.renew()
    return data


def encode_loosely(value: object) -> bytes:
    """Like `encode`, but each part that cannot be encoded is replaced by its repr."""
    try:
        return encode(value)
    except Exception:
        return encode(_encodable(value, ()))


def decode(data: bytes | memoryview) -> Any:
    """The value that `encode` was given. Damage raises ValueError."""
    data = bytes(data)
    try:
        list_hook = tags.store_value if _START_OF_A_MARK in data else None
        return _read(data, ext_hook=_store_extension, list_hook=list_hook)
    except Exception as error:  # Rebuilding an instance runs its class's code.
        raise _damaged(error) from error


def _damaged(error: Exception) -> ValueError:
    return ValueError(f"The data is damaged: {str(error)[:200] or type(error).__name__}.")


def _write(tree: object, default: Callable[[Any], Any], **options: Any) -> bytes:
    data: bytes
    try:
        data = msgpack.packb(tree, default=default, **options)
    except UnicodeEncodeError:  # Naming an error handler slows every string down.
        data = msgpack.packb(tree, default=default, unicode_errors="surrogatepass", **options)
    return data


def _check_lengths(data: bytes | memoryview) -> None:
    """Check that arrays have the items they claim, since msgpack allocates for the claim."""
    unpacker = msgpack.Unpacker(max_buffer_size=max(len(data), 1))
    unpacker.feed(data)
    unpacker.skip()


def _unsupported(value: object) -> TypeError:
    return TypeError(f"A snapshot cannot hold a value of type {type(value).__qualname__}.")


def _pack_big_int(value: object) -> object:
    if not isinstance(value, int):
        raise _unsupported(value)
    return msgpack.ExtType(_BIG_INT, value.to_bytes(value.bit_length() // 8 + 1, signed=True))


def _unpack_big_int(code: int, data: bytes) -> int:
    if code != _BIG_INT or not data:
        raise ValueError(f"extension {code} is out of place")
    return int.from_bytes(data, signed=True)


def _snapshot_extension(code: int, data: bytes) -> object:
    return _unpack_big_int(code, data) if data else Tag(code)


def _store_extension(code: int, data: bytes) -> object:
    if code not in _STORE_TAGS:
        return msgpack.ExtType(code, data)
    return unpack(data) if data else _STORE_TAGS[code]


def _lower(value: Any, classes: Sequence[type], encodes: bool, room: int) -> Any:
    """A value in terms of msgpack's own types. Arrays are tuples, so that they can be map keys."""
    if type(value) in _SCALARS:
        return value
    if not room:
        raise ValueError(f"A snapshot cannot hold a value nested more than {DEEPEST} deep.")
    if encodes and type(value) not in classes and _needs_encoding(value):
        return _MARKS[Tag.ENCODED], encode(value)
    if isinstance(value, dict):
        return {
            _lower(key, classes, encodes, room - 1): _lower(item, classes, encodes, room - 1)
            for key, item in value.items()
        }
    if isinstance(value, list):
        items = value
        head: tuple[object, ...] = ()
    elif tagged := tags.snapshot_parts(value, classes):
        items, head = list(tagged[1:]), (_MARKS[tagged[0]],)
    elif (scalar := instances.plain_scalar(value)) is not None:
        return scalar
    else:
        raise _unsupported(value)
    if not _SCALARS.issuperset(map(type, items)):
        items = [_lower(item, classes, encodes, room - 1) for item in items]
    return (*head, *items)


def _needs_encoding(value: object) -> bool:
    """Whether a store keeps the value's class, where a snapshot's own tags would not."""
    if type(value) in (dict, list, tuple, msgpack.ExtType):
        return False
    return isinstance(value, Mapping) or bool(instances.parts_of(value) or tags.store_parts(value))


def _lift(tree: Any, classes: Sequence[type] | None, room: int) -> Any:
    """The value that `_lower` gave this tree for."""
    if type(tree) in _SCALARS:
        return tree
    if type(tree) is Tag:
        raise ValueError("a tag is out of place")
    if not room:
        raise ValueError(f"it is nested more than {DEEPEST} deep")
    if type(tree) is dict:
        return {
            _lift(key, classes, room - 1): _lift(item, classes, room - 1)
            for key, item in tree.items()
        }
    tag = tree[0] if tree and type(tree[0]) is Tag else None
    parts = list(tree[1:] if tag else tree)
    if not _SCALARS.issuperset(map(type, parts)):
        parts = [_lift(part, classes, room - 1) for part in parts]
    if tag is Tag.ENCODED and list(map(type, parts)) == [bytes]:
        return decode(parts[0])
    return tags.snapshot_value([tag, *parts], classes) if tag else parts


def _lower_one_level(value: Any) -> Any:
    """What msgpack should write in a store for a value that it lacks. It asks again for parts."""
    if type(value) is tuple:
        return [_TUPLE_MARK, *value]
    if type(value) is Absent:
        return _ABSENT[value]
    if parts := instances.parts_of(value):
        return [_INSTANCE_MARK, *parts]
    if tagged := tags.store_parts(value):
        return [_MARKS[tagged[0]], *tagged[1:]]
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list):
        return list(value)
    if isinstance(value, np.float64):
        return float(value)
    try:
        return msgpack.ExtType(int(Tag.SCALAR), pack(value))
    except TypeError:
        raise TypeError(
            f"It holds a {type(value).__qualname__}. Use plain data, a dataclass, a named tuple "
            "or a pydantic model."
        ) from None


def _encodable(value: Any, above: tuple[int, ...]) -> Any:
    """A value that `encode` takes. `above` has the ids of the containers that the value is in."""
    if id(value) in above or len(above) > DEEPEST:
        return "..."
    placed = value
    for _ in above:  # It must fit at its own depth.
        placed = [placed]
    with contextlib.suppress(Exception):
        encode(placed)
        return value
    above = (*above, id(value))
    with contextlib.suppress(Exception):
        if isinstance(value, Record):
            return Record(_encodable(vars(value), above))
        if isinstance(value, Mapping):
            return {_encodable(k, above): _encodable(v, above) for k, v in value.items()}
        if parts := instances.parts_of(value):
            module, name, names, *items = parts
            fields = {n: _encodable(item, above) for n, item in zip(names, items, strict=True)}
            return instances.instance(module, name, fields)
        if isinstance(value, list | tuple):
            items = [_encodable(item, above) for item in value]
            return items if isinstance(value, list) else tuple(items)
    return instances.safe_repr(value)


class _ThreadPacker(threading.local):
    """Making a packer costs more than packing an event, so each thread keeps one."""

    pack: Callable[[object], bytes]

    def __init__(self) -> None:
        self.renew()

    def renew(self) -> None:
        self.pack = msgpack.Packer(default=_lower_one_level, strict_types=True).pack


_packer = _ThreadPacker()
_ABSENT = {why: msgpack.ExtType(int(Tag.SCALAR), pack(why)) for why in Absent}
