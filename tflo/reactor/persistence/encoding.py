"""Events, boundaries and results as bytes and as JSON, with no pickle.

Plain data is plain msgpack. A value with no values inside it, such as a time, is an extension that
holds the snapshot codec's bytes. Any other is an array: an empty extension whose type is a `_Tag`,
and then its parts.
"""

import contextlib
import enum
import math
import sys
import threading
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping
from datetime import date, time, timedelta
from typing import Any

import msgpack
import numpy as np

from tflo.absent import Absent
from tflo.reactor.errors import DeserializationError, SerializationError
from tflo.rows import Record
from tflo.serialization import codec, instances


class _Tag(enum.IntEnum):
    """The numbers are part of the store's format."""

    LEAF = 100
    TUPLE = 101
    SET = 102
    FROZENSET = 103
    DEQUE = 104
    RECORD = 105
    INSTANCE = 106
    MATCH = 107
    COUNTER = 108
    ORDERED = 109
    DEFAULTS = 110
    ARRAY = 111


_MARKS = {tag: msgpack.ExtType(int(tag), b"") for tag in _Tag}
_TAGS = {int(tag): tag for tag in _Tag}
_TUPLE, _INSTANCE = _MARKS[_Tag.TUPLE], _MARKS[_Tag.INSTANCE]
_ABSENT = {why: msgpack.ExtType(int(_Tag.LEAF), codec.pack(why)) for why in Absent}
_ANY_MARK = b"\xc7\x00"
_FACTORIES = {kind.__name__: kind for kind in (int, float, str, list, set, dict, deque, Counter)}
_MATCH_PARTS = ("name", "key", "_names", "_chain", "_records", "_times")
_LARGE = 1 << 20
_DEEPEST = 100


class _Packers(threading.local):
    """Making a packer costs more than packing an event, so each thread keeps one."""

    def __init__(self) -> None:
        self.pack = _packer(_lower)


def encode(value: object) -> bytes:
    """A value as bytes, or SerializationError.

    >>> decode(encode({"pair": (1, 2), "seen": {3}}))
    {'pair': (1, 2), 'seen': {3}}
    """
    try:
        try:
            data = _packers.pack(value)
        except UnicodeEncodeError:  # Naming an error handler slows every string down.
            data = _packer(_lower, unicode_errors="surrogatepass")(value)
    except Exception as error:
        raise SerializationError(f"The value cannot be saved. {error}") from error
    if len(data) > _LARGE:  # A packer never shrinks its buffer.
        _packers.pack = _packer(_lower)
    return data


def encode_loosely(value: object) -> bytes:
    """As `encode`, with its repr in place of each part that cannot be encoded."""
    try:
        return encode(value)
    except SerializationError:
        return encode(_loosened(value, ()))


def decode(data: bytes | memoryview) -> Any:
    """The value that `encode` was given, or DeserializationError."""
    try:
        data = bytes(data)
        return msgpack.unpackb(
            data,
            strict_map_key=False,
            unicode_errors="surrogatepass",
            ext_hook=_extension,
            list_hook=_lift if _ANY_MARK in data else None,
        )
    except Exception as error:
        reason = str(error)[:200] or type(error).__name__
        raise DeserializationError(f"The saved value cannot be read: {reason}") from error


def _packer(default: Callable[[Any], Any], **options: Any) -> Callable[[object], bytes]:
    pack: Callable[[object], bytes]
    pack = msgpack.Packer(default=default, strict_types=True, **options).pack
    return pack


def _is_match(value: object) -> bool:
    matches = sys.modules.get("tflo_cep.matches")
    return matches is not None and type(value) is matches.Match


def _lower(value: Any) -> Any:
    """One level of a value that msgpack lacks, in terms that it has."""
    if type(value) is tuple:
        return [_TUPLE, *value]
    if type(value) is Absent:
        return _ABSENT[value]
    if parts := instances.parts_of(value):
        return [_INSTANCE, *parts]
    if tagged := _tagged(value):
        return [_MARKS[tagged[0]], *tagged[1:]]
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list):
        return list(value)
    if isinstance(value, np.float64):
        return float(value)
    try:
        return msgpack.ExtType(int(_Tag.LEAF), codec.pack(value))
    except TypeError:
        raise TypeError(
            f"It holds a {type(value).__qualname__}. Use plain data, a dataclass, a named tuple "
            "or a pydantic model."
        ) from None


def _tagged(value: Any) -> tuple[Any, ...]:
    match value:
        case Record():
            return _Tag.RECORD, vars(value)
        case tuple():
            return _Tag.TUPLE, *value
        case set():
            return _Tag.SET, *value
        case frozenset():
            return _Tag.FROZENSET, *value
        case deque():
            return _Tag.DEQUE, value.maxlen, *value
        case Counter():
            return _Tag.COUNTER, dict(value)
        case OrderedDict():
            return _Tag.ORDERED, dict(value)
        case defaultdict():
            name = getattr(value.default_factory, "__name__", "")
            if _FACTORIES.get(name) is not value.default_factory:
                # As a plain dict it would raise KeyError, and only after a restart.
                raise TypeError(f"A defaultdict's factory must be one of {', '.join(_FACTORIES)}.")
            return _Tag.DEFAULTS, name, dict(value)
        case np.ndarray() if type(value) is np.ndarray and value.dtype.kind in "biufcmMSU":
            return _Tag.ARRAY, value.dtype.str, list(value.shape), value.tobytes()
    if _is_match(value):
        return _Tag.MATCH, *(getattr(value, name) for name in _MATCH_PARTS)
    return ()


def _extension(code: int, data: bytes) -> Any:
    if code not in _TAGS:
        return msgpack.ExtType(code, data)
    return codec.unpack(data) if data else _TAGS[code]


def _lift(items: list[Any]) -> Any:
    if not items or type(items[0]) is not _Tag:
        return items
    match items:
        case _Tag.TUPLE, *parts:
            return tuple(parts)
        case _Tag.INSTANCE, str(module), str(name), list(fields), *parts:
            return instances.instance(module, name, dict(zip(fields, parts, strict=True)))
        case _Tag.RECORD, dict(fields):
            return Record(fields)
        case _Tag.SET, *parts:
            return set(parts)
        case _Tag.FROZENSET, *parts:
            return frozenset(parts)
        case _Tag.DEQUE, most, *parts:
            return deque(parts, most)
        case _Tag.COUNTER, dict(counts):
            return Counter(counts)
        case _Tag.ORDERED, dict(pairs):
            return OrderedDict(pairs)
        case _Tag.DEFAULTS, str(factory), dict(pairs):
            return defaultdict(_FACTORIES[factory] if factory else None, pairs)
        case _Tag.ARRAY, str(dtype), list(shape), bytes(data):
            return np.frombuffer(data, dtype).reshape(shape).copy()
        case _Tag.MATCH, *parts:
            from tflo_cep.matches import Match

            return Match(*parts)
    raise ValueError(f"a value tagged {items[0].name} has the wrong parts")


def _repr(value: object) -> str:
    try:
        return repr(value)
    except Exception:
        return f"<{type(value).__qualname__}>"


def _loosened(value: Any, above: tuple[int, ...]) -> Any:
    """A value that can be encoded. `above` has the ids of the containers that it is in."""
    if id(value) in above or len(above) > _DEEPEST:
        return "..."
    placed = value
    for _ in above:  # It must fit at its own depth.
        placed = [placed]
    with contextlib.suppress(SerializationError):
        encode(placed)
        return value
    above = (*above, id(value))
    try:
        if isinstance(value, Record):
            return Record(_loosened(vars(value), above))
        if isinstance(value, Mapping):
            return {_loosened(k, above): _loosened(v, above) for k, v in value.items()}
        if parts := instances.parts_of(value):
            module, name, names, *items = parts
            fields = {n: _loosened(item, above) for n, item in zip(names, items, strict=True)}
            return instances.instance(module, name, fields)
        if isinstance(value, list | tuple):
            items = [_loosened(item, above) for item in value]
            return items if isinstance(value, list) else tuple(items)
    except Exception:
        pass
    return _repr(value)


def jsonable(value: object) -> Any:
    """A form of any value that can be written as strict JSON.

    >>> jsonable({1: (float("nan"), date(2024, 5, 1))})
    {'1': [None, '2024-05-01']}
    """
    return _jsonable(value, ())


def _jsonable(value: Any, above: tuple[int, ...]) -> Any:
    kind = type(value)
    if value is None or kind is bool:
        return value
    if kind is str:
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if kind is int:  # Python refuses to write very long ones in decimal.
        return value if value.bit_length() < 2000 else hex(value)
    if kind is float:
        return value if math.isfinite(value) else None
    if id(value) in above or len(above) > _DEEPEST:
        return "..."
    above = (*above, id(value))
    try:
        simple = value if kind is dict or kind is list else _simpler(value)
        if type(simple) is dict:
            return {_json_key(k, above): _jsonable(v, above) for k, v in simple.items()}
        if type(simple) is list:
            return [_jsonable(item, above) for item in simple]
        return _jsonable(simple, above)
    except Exception:
        return _jsonable(_repr(value), ())


def _json_key(key: object, above: tuple[int, ...]) -> str:
    return str(_jsonable(key, above) if not isinstance(key, tuple) else _jsonable(repr(key), ()))


def _simpler(value: Any) -> Any:
    """One level of a value, in JSON's terms."""
    if isinstance(value, enum.Enum):
        return value.name
    if parts := instances.parts_of(value):
        return dict(zip(parts[2], parts[3:], strict=True))
    if _is_match(value):
        names = ("name", "key", "start", "end", "positions")
        return {name: getattr(value, name) for name in names} | {"records": value.all()}
    match value:
        case Record():
            return dict(vars(value))
        case Mapping():
            return dict(value)
        case list() | tuple() | set() | frozenset() | deque():
            return list(value)
        case np.ndarray():
            return list(value) if value.ndim else value[()]
        case date() | time():
            return None if value != value else value.isoformat()  # NaT differs from itself.
        case timedelta():
            return value.total_seconds()
        case np.datetime64():
            return None if np.isnat(value) else str(value)
        case np.timedelta64():
            return float(value / np.timedelta64(1, "s"))
        case bytes() | bytearray() | memoryview():
            return bytes(value).decode(errors="backslashreplace")
        case np.bool_():
            return bool(value)
        case int() | np.integer():
            return int(value)
        case float() | np.floating():
            return float(value)
        case BaseException():
            return f"{type(value).__name__}: {value}"
    return str.__str__(str(value))


_packers = _Packers()
