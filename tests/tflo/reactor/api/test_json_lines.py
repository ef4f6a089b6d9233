"""Where the `jsonl` stream cuts a file into lines."""

import json

import pytest

from tests.tflo.reactor.live import live
from tflo.reactor.api import backends

ENDS = pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])


async def read(path, position=None):
    stream = backends.JsonLines(path, "group")
    await stream.open(position)
    return await stream.read()


@ENDS
@live
async def test_every_line_end_gives_the_same_records_from_every_position(tmp_path, end):
    path, records = tmp_path / "a.jsonl", [{"n": "\x85\u2028é"}, 2, {"n": "\r"}, [4]]
    path.write_bytes(b"".join(json.dumps(r, ensure_ascii=False).encode() + end for r in records))
    positions = [None, *(message.position for message in await read(path))]
    assert len(positions) == len(records) + 1
    for n, position in enumerate(positions[:-1]):
        assert [json.loads(m.payload) for m in await read(path, position)] == records[n:]


@live
async def test_a_line_end_that_is_written_in_two_halves_counts_once(tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_bytes(b"1\r")
    (first,) = await read(path)
    path.write_bytes(b"1\r\n2\r\n")
    assert [message.payload for message in await read(path, first.position)] == [b"2\r\n"]


@ENDS
@live
async def test_a_line_that_is_too_long_is_cut_and_the_next_is_whole(tmp_path, monkeypatch, end):
    monkeypatch.setattr(backends, "LONGEST_LINE", 2000)
    path = tmp_path / "a.jsonl"
    path.write_bytes(b"1" * 5000 + end + b"2" + end)
    long, short = await read(path)
    assert (long.payload, short.payload) == (b"1" * 1000 + b"... (over 16 MiB)", b"2" + end)
    assert await read(path, long.position) == [short]
