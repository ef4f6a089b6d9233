"""Python values as msgpack, with no pickle.

An int beyond 64 bits is an extension of type 0 that holds its big-endian two's complement. Any
other value that msgpack lacks is an array: an empty extension whose type is a `_Tag`, and then its
parts. No extension holds more msgpack, so one limit on depth covers the whole value.
"""

import enum
import sys
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgpack
import numpy as np

from tflo.absent import Absent

DEEPEST = 100
_BIG_INT = 0
_SHORT = 4096
_SCALARS = frozenset({type(None), bool, int, float, str, bytes, msgpack.Timestamp})
_MICROSECOND = timedelta(microseconds=1)
_EPOCH = datetime(1970, 1, 1)
_DAMAGE = (ValueError, TypeError, LookupError, ArithmeticError, msgpack.UnpackException)


class _Tag(enum.IntEnum):
    """What an array stands for. The numbers are part of the snapshot format."""

    TUPLE = 1
    ABSENT = 2
    MEMBER = 3
    NAMED_TUPLE = 4
    DATETIME = 5
    DATE = 6
    TIMEDELTA = 7
    NUMPY_DATETIME = 8
    NUMPY_TIMEDELTA = 9
    PANDAS_TIMESTAMP = 10
    PANDAS_TIMEDELTA = 11
    DECIMAL = 12
    UUID = 13
    EXTENSION = 14


_MARKS = {tag: msgpack.ExtType(int(tag), b"") for tag in _Tag}


def pack(value: object, classes: Sequence[type] = ()) -> bytes:
    """A value as bytes. `classes` lists the enums and named tuples that keep their class.

    Any other subclass of a plain type, and a NumPy scalar, is packed as the plain value.

    >>> unpack(pack({("orders", 3): 2**70, "why": Absent.Late}))
    {('orders', 3): 1180591620717411303424, 'why': Absent.Late}
    """
    return _write(_lower(value, list(classes), DEEPEST))


def unpack(data: bytes | memoryview, classes: Sequence[type] = ()) -> Any:
    """The value that `pack` was given, with the same `classes`. Damage raises ValueError."""
    try:
        try:
            # Short containers need no check of their lengths, which would copy all the data.
            tree = _read(data, _extension, max_array_len=_SHORT, max_map_len=_SHORT)
        except ValueError:
            _check_lengths(data)
            tree = _read(data, _extension)
        return _lift(tree, classes, DEEPEST)
    except _DAMAGE as error:
        raise _damaged(error) from error


def pack_keys(keys: Sequence[object]) -> bytes:
    """Plain keys as one array, in which a tuple is an array too."""
    return _write(keys)


def unpack_keys(data: bytes | memoryview) -> tuple[Any, ...]:
    """The keys that `pack_keys` was given. The caller checks that each is of a key's type."""
    try:
        _check_lengths(data)
        keys = _read(data, _big_int, max_map_len=0)
    except _DAMAGE as error:
        raise _damaged(error) from error
    if type(keys) is not tuple:
        raise ValueError("The data is damaged: the keys are not an array.")
    return keys


def _damaged(error: Exception) -> ValueError:
    return ValueError(f"The data is damaged: {str(error)[:200] or type(error).__name__}.")


def _unsupported(value: object) -> TypeError:
    return TypeError(f"A snapshot cannot hold a value of type {type(value).__qualname__}.")


def _write(tree: object) -> bytes:
    data: bytes
    try:
        data = msgpack.packb(tree, default=_pack_big_int)
    except UnicodeEncodeError:  # Naming an error handler slows every string down.
        data = msgpack.packb(tree, default=_pack_big_int, unicode_errors="surrogatepass")
    return data


def _read(data: bytes | memoryview, hook: Callable[[int, bytes], object], **limits: int) -> Any:
    return msgpack.unpackb(
        data,
        use_list=False,
        strict_map_key=False,
        unicode_errors="surrogatepass",
        ext_hook=hook,
        **limits,
    )


def _check_lengths(data: bytes | memoryview) -> None:
    """Check that arrays have the items they claim, since msgpack allocates for the claim."""
    unpacker = msgpack.Unpacker(max_buffer_size=max(len(data), 1))
    unpacker.feed(data)
    unpacker.skip()


def _pack_big_int(value: object) -> object:
    if not isinstance(value, int):
        raise _unsupported(value)
    return msgpack.ExtType(_BIG_INT, value.to_bytes(value.bit_length() // 8 + 1, signed=True))


def _big_int(code: int, data: bytes) -> int:
    if code != _BIG_INT or not data:
        raise ValueError(f"extension {code} is out of place")
    return int.from_bytes(data, signed=True)


def _extension(code: int, data: bytes) -> object:
    return _big_int(code, data) if data else _Tag(code)


def _lower(value: Any, classes: list[type], room: int) -> Any:
    """A value in terms of msgpack's own types. Arrays are tuples, so that they can be map keys."""
    if type(value) in _SCALARS:
        return value
    if not room:
        raise ValueError(f"A snapshot cannot hold a value nested more than {DEEPEST} deep.")
    if isinstance(value, dict):
        return {
            _lower(key, classes, room - 1): _lower(item, classes, room - 1)
            for key, item in value.items()
        }
    if isinstance(value, list):
        items = value
        head: tuple[object, ...] = ()
    elif tagged := _tagged(value, classes):
        items, head = list(tagged[1:]), (_MARKS[tagged[0]],)
    else:
        return _plain(value)
    if not _SCALARS.issuperset(map(type, items)):
        items = [_lower(item, classes, room - 1) for item in items]
    return (*head, *items)


def _plain(value: object) -> object:
    if isinstance(value, np.bool_):
        return bool(value)
    if isinstance(value, int | np.integer):
        return int(value)
    if isinstance(value, float | np.floating):
        return float(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    raise _unsupported(value)


def _tagged(value: Any, classes: list[type]) -> tuple[Any, ...]:
    """The tag and the parts of a value, or nothing if it has no tag."""
    kind = type(value)
    if kind is Absent:
        return _Tag.ABSENT, value.name
    if kind in classes:
        if isinstance(value, tuple) and not isinstance(value, enum.Enum):
            return _Tag.NAMED_TUPLE, classes.index(kind), *value
        if isinstance(value, enum.Enum) and value.name in kind.__members__:
            return _Tag.MEMBER, classes.index(kind), value.name
    if kind is msgpack.ExtType:
        return _Tag.EXTENSION, *value
    if isinstance(value, tuple):
        return _Tag.TUPLE, *value
    if isinstance(value, Decimal):
        return _Tag.DECIMAL, str(value)
    if isinstance(value, UUID):
        return _Tag.UUID, value.bytes
    return _tagged_time(value)


def _tagged_time(value: Any) -> tuple[Any, ...]:
    if pandas := sys.modules.get("pandas"):
        if value is pandas.NaT:
            return _Tag.PANDAS_TIMESTAMP, *_count(np.datetime64("NaT", "ns")), None, None
        if isinstance(value, pandas.Timestamp):
            return _Tag.PANDAS_TIMESTAMP, *_count(value.asm8), *_zone_parts(value)
        if isinstance(value, pandas.Timedelta):
            return _Tag.PANDAS_TIMEDELTA, *_count(value.asm8)
    if isinstance(value, datetime):
        wall = datetime.combine(value.date(), value.time()) - _EPOCH
        return _Tag.DATETIME, wall // _MICROSECOND, value.fold, *_zone_parts(value)
    if isinstance(value, date):
        return _Tag.DATE, value.toordinal()
    if isinstance(value, timedelta):
        return _Tag.TIMEDELTA, value // _MICROSECOND
    if isinstance(value, np.datetime64):
        return _Tag.NUMPY_DATETIME, *_count(value)
    if isinstance(value, np.timedelta64):
        return _Tag.NUMPY_TIMEDELTA, *_count(value)
    return ()


def _count(value: Any) -> tuple[int, str, int]:
    """A NumPy time as a count, a unit, and the multiple of the unit that is counted."""
    return int(value.astype(np.int64)), *np.datetime_data(value.dtype)


def _zone_parts(value: datetime) -> tuple[int | None, str | None]:
    """The offset in microseconds, and the name that zoneinfo, pytz or dateutil has for the zone."""
    offset, zone = value.utcoffset(), value.tzinfo
    if offset is None:
        return None, None
    key = getattr(zone, "key", None) or getattr(zone, "zone", None)
    key = key or str(getattr(zone, "_filename", "")).partition("zoneinfo/")[2]
    return offset // _MICROSECOND, key if key and isinstance(key, str) else None


def _lift(tree: Any, classes: Sequence[type], room: int) -> Any:
    """The value that `_lower` gave this tree for."""
    if type(tree) in _SCALARS:
        return tree
    if type(tree) is _Tag:
        raise ValueError("a tag is out of place")
    if not room:
        raise ValueError(f"it is nested more than {DEEPEST} deep")
    if type(tree) is dict:
        return {
            _lift(key, classes, room - 1): _lift(item, classes, room - 1)
            for key, item in tree.items()
        }
    tag = tree[0] if tree and type(tree[0]) is _Tag else None
    parts = list(tree[1:] if tag else tree)
    if not _SCALARS.issuperset(map(type, parts)):
        parts = [_lift(part, classes, room - 1) for part in parts]
    return _untagged(tag, parts, classes) if tag else parts


def _untagged(tag: _Tag, parts: list[Any], classes: Sequence[Any]) -> object:
    match tag, *parts:
        case _Tag.TUPLE, *_:
            return tuple(parts)
        case _Tag.ABSENT, str(name):
            return Absent[name]
        case _Tag.MEMBER, int(n), str(name) if n >= 0 and issubclass(classes[n], enum.Enum):
            return classes[n][name]
        case _Tag.NAMED_TUPLE, int(n), *fields if n >= 0 and hasattr(classes[n], "_make"):
            return classes[n]._make(fields)
        case _Tag.DATETIME, int(wall), int(fold), int() | None as offset, str() | None as key:
            return _datetime((_EPOCH + wall * _MICROSECOND).replace(fold=fold), offset, key)
        case _Tag.DATE, int(ordinal):
            return date.fromordinal(ordinal)
        case _Tag.TIMEDELTA, int(length):
            return length * _MICROSECOND
        case _Tag.NUMPY_DATETIME, int(count), str(unit), int(step):
            return _numpy_time("M8", count, unit, step)
        case _Tag.NUMPY_TIMEDELTA, int(count), str(unit), int(step):
            return _numpy_time("m8", count, unit, step)
        case _Tag.PANDAS_TIMESTAMP, int(count), str(unit), 1, int() | None as offset, _:
            zone = None if offset is None else _zone(offset, parts[-1])
            return _timestamp(_numpy_time("M8", count, unit, 1), zone)
        case _Tag.PANDAS_TIMEDELTA, int(count), str(unit), 1:
            span, pandas = _numpy_time("m8", count, unit, 1), _pandas()
            return pandas.Timedelta(span) if pandas else span.astype("m8[us]").item()
        case _Tag.DECIMAL, str(text):
            return Decimal(text)
        case _Tag.UUID, bytes(data):
            return UUID(bytes=data)
        case _Tag.EXTENSION, int(code), bytes(data):
            return msgpack.ExtType(code, data)
    raise ValueError(f"a value tagged {tag.name} has the wrong parts")


def _numpy_time(kind: str, count: int, unit: str, step: int) -> Any:
    if not unit.isalpha() or step < 1:
        raise ValueError("a time has no valid unit")
    return np.int64(count).view(kind if unit == "generic" else f"{kind}[{step}{unit}]")


def _zone(offset: int, key: str | None) -> tzinfo:
    """The named zone, or its offset on a machine that does not know the name."""
    # The search for a name recurses once for each of its parts.
    if isinstance(key, str) and len(key) <= 64:
        try:
            return ZoneInfo(key)
        except (LookupError, ValueError, OSError):
            pass
    return timezone(offset * _MICROSECOND)


def _datetime(wall: datetime, offset: int | None, key: str | None) -> datetime:
    if offset is None:
        return wall
    local = wall.replace(tzinfo=_zone(offset, key))
    if local.utcoffset() == offset * _MICROSECOND:
        return local
    # pytz sets no fold, and a zone's rules can change. The instant is what must stay.
    return wall.replace(tzinfo=_zone(offset, None)).astimezone(local.tzinfo)


def _timestamp(instant: Any, zone: tzinfo | None) -> object:
    if pandas := _pandas():
        stamp = pandas.Timestamp(instant)
        try:
            return stamp.tz_localize(UTC).tz_convert(zone) if zone else stamp
        except NotImplementedError as error:
            raise ValueError("a time is out of its zone's range") from error
    naive = instant.astype("M8[us]").item()
    if zone is None or not isinstance(naive, datetime):
        return naive
    return naive.replace(tzinfo=UTC).astimezone(zone)


def _pandas() -> Any:
    try:
        import pandas
    except ImportError:
        return None
    return pandas
