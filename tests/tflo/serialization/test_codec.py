"""Values survive msgpack, and damaged bytes give ValueError."""

import contextlib
import enum
import random
import sys
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from decimal import Decimal
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import msgpack
import numpy as np
import pandas as pd
import pytest
from dateutil import tz
from hypothesis import given
from hypothesis import strategies as st

from tests import processes
from tflo.absent import Absent
from tflo.serialization.codec import DEEPEST, pack, pack_keys, unpack, unpack_keys

PARIS = ZoneInfo("Europe/Paris")
TWICE = datetime(2024, 10, 27, 2, 30)


class Side(enum.Enum):
    Buy = 1
    Sell = 2


class Trade(NamedTuple):
    side: Side
    at: datetime


CLASSES = (Side, Trade)
VALUES = [
    *(None, True, -0.0, float("inf"), "é", "\ud800", b"\xff", [], (), {}),
    *(2**64 - 1, 2**64, -(2**63) - 1, -(2**200)),
    [1, (2, [3, ()])],
    {("orders", 3): 7, None: 1, 2.5: 2, b"b": 3, 2**80: 4, Absent.Late: 5},
    *(TWICE, datetime.min, datetime.max, TWICE.replace(fold=1), TWICE.replace(tzinfo=UTC)),
    *(TWICE.replace(tzinfo=PARIS), TWICE.replace(tzinfo=PARIS, fold=1)),
    TWICE.replace(tzinfo=timezone(timedelta(hours=-3, seconds=1))),
    *(date(2024, 2, 29), timedelta.max, timedelta(microseconds=-1)),
    *(np.datetime64(5, "ns"), np.datetime64(5, "10s"), np.datetime64("NaT", "s")),
    np.timedelta64(-3, "D"),
    *(pd.Timestamp(1_000_000_001), pd.Timestamp(1_000_000_001, tz=PARIS), pd.NaT, pd.Timedelta(1)),
    *(Decimal("1.10"), UUID(int=5), *Absent, Side.Sell, Trade(Side.Buy, TWICE)),
    *(msgpack.ExtType(1, b""), msgpack.ExtType(0, b"a"), msgpack.Timestamp(1, 2)),
]


@pytest.mark.parametrize("value", VALUES, ids=ascii)
def test_a_value_comes_back_as_it_was(value):
    back = unpack(pack(value, CLASSES), CLASSES)
    assert (type(back), repr(back)) == (type(value), repr(value))


def test_long_containers_come_back():
    value = [list(range(10_000)), dict.fromkeys(range(10_000), (1,))]
    assert unpack(pack(value)) == value


def test_numpy_scalars_and_unlisted_named_tuples_come_back_plain():
    value = [np.int8(1), np.float32(0.5), np.bool_(True), np.str_("a"), Trade(1, 2)]
    assert repr(unpack(pack(value))) == "[1, 0.5, True, 'a', (1, 2)]"


class WinterInParis(tzinfo):
    """A zone as pytz makes them: a name and one offset, with no use for `fold`."""

    zone = "Europe/Paris"

    def utcoffset(self, _):
        return timedelta(hours=1)


@pytest.mark.parametrize("zone", [WinterInParis(), tz.gettz("Europe/Paris"), tz.tzoffset("", 3600)])
def test_other_libraries_zones_keep_the_instant_and_the_offset(zone):
    value = TWICE.replace(tzinfo=zone, fold=int(not isinstance(zone, WinterInParis)))
    assert unpack(pack(value)).isoformat() == "2024-10-27T02:30:00+01:00"


def test_an_unknown_zone_becomes_its_offset():
    data = pack(TWICE.replace(tzinfo=PARIS)).replace(b"Paris", b"Parys")
    assert unpack(data).isoformat() == "2024-10-27T02:30:00+02:00"


def test_without_pandas_its_times_are_pythons(monkeypatch):
    data = pack([pd.Timestamp(1_000_001_001, tz=UTC), pd.Timedelta(1_001), pd.NaT])
    monkeypatch.setitem(sys.modules, "pandas", None)
    assert unpack(data) == [datetime(1970, 1, 1, 0, 0, 1, 1, UTC), timedelta(microseconds=1), None]


@pytest.mark.parametrize("value", [object(), {1}, 1j, Side.Buy, print])
def test_an_unsupported_value_is_named_by_its_type(value):
    with pytest.raises(TypeError, match=type(value).__name__):
        pack({"cursor": [value]})


def test_whatever_depth_packs_also_unpacks():
    value = 0
    for _ in range(DEEPEST):
        value = (value,)
    assert unpack(pack(value)) == value
    with pytest.raises(ValueError, match="nested"):
        pack([value])


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(b"", id="empty"),
        pytest.param(b"\x01\x02", id="trailing"),
        pytest.param(b"\x91" * (DEEPEST + 1) + b"\x00", id="deep"),
        pytest.param(b"\x91" * 100_000, id="very deep"),
        pytest.param(b"\xdd\x00\x40\x00\x00" * 1_000_000, id="claims of length"),
        pytest.param(b"\x81\x90\x00", id="list as key"),
        pytest.param(b"\xc7\x00\x01", id="stray tag"),
        pytest.param(pack(Side.Buy, CLASSES), id="unlisted class"),
    ],
)
def test_damage_is_a_value_error(data):
    with pytest.raises(ValueError, match="damaged"):
        unpack(data)


def test_a_changed_byte_gives_a_value_or_a_value_error():
    chance = random.Random(0)
    for value in VALUES:
        for _ in range(300):
            data = bytearray(pack(value, CLASSES))
            data[chance.randrange(len(data))] = chance.randrange(256)
            with contextlib.suppress(ValueError):
                unpack(bytes(data), CLASSES)
            with contextlib.suppress(ValueError):
                unpack_keys(bytes(data))


PARTS = st.text() | st.binary() | st.integers() | st.sampled_from([2**64, -(2**100), "\ud800"])


@given(st.lists(PARTS | st.lists(PARTS).map(tuple)))
def test_keys_come_back(keys):
    assert unpack_keys(pack_keys(keys)) == tuple(keys)


@pytest.mark.parametrize("data", [b"", b"\x01", b"\x92\x01", b"\x91\x81\x01\x01", pack([(1,)])])
def test_damaged_keys_are_a_value_error(data):
    with pytest.raises(ValueError, match="damaged"):
        unpack_keys(data)


def test_the_light_modules_load_no_compiler_and_no_frame_library():
    script = """
        import sys
        import tflo.fingerprint.callables, tflo.streams.heartbeats
        import tflo.routers, tflo.serialization.codec
        import tflo.testing
        print(sorted({"numba", "pandas", "polars", "pyarrow"} & set(sys.modules)))
    """
    assert processes.run(script) == ["[]"]
