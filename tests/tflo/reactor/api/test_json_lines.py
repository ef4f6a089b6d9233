"""Where the `jsonl` stream cuts a file into lines, and how it follows a file that changes."""

import asyncio
import contextlib
import gzip
import json
import logging.handlers
import os
import shutil

import pytest

from tests.tflo.reactor.live import live
from tflo.reactor.api import json_lines

ENDS = pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])


@contextlib.asynccontextmanager
async def following(path, position=None):
    stream = json_lines.JsonLines(path, "group", interval=0.001)
    await stream.open(position)
    try:
        yield stream
    finally:
        await stream.close()


async def read(path, position=None):
    async with following(path, position) as stream:
        return await stream.read()


async def numbers_until(stream, last):
    numbers = []
    async with asyncio.timeout(20):
        while last not in numbers:
            numbers += [int(message.payload) for message in await stream.read()]
    return numbers


def append(path, *numbers):
    with path.open("a") as file:
        file.writelines(f"{number}\n" for number in numbers)


def write_during_next_read(monkeypatch, write):
    lines = json_lines._complete_lines

    def after_writing(text, is_final):
        monkeypatch.setattr(json_lines, "_complete_lines", lines)
        write()
        return lines(text, is_final)

    monkeypatch.setattr(json_lines, "_complete_lines", after_writing)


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
    monkeypatch.setattr(json_lines, "LONGEST_LINE", 2000)
    path = tmp_path / "a.jsonl"
    path.write_bytes(b"1" * 5000 + end + b"2" + end)
    long, short = await read(path)
    assert (long.payload, short.payload) == (b"1" * 1000 + b"... (over 16 MiB)", b"2" + end)
    assert await read(path, long.position) == [short]


@pytest.mark.parametrize("before", [[], [1]])
@live
async def test_lines_that_are_written_during_a_read_come_once(tmp_path, monkeypatch, before):
    path = tmp_path / "a.jsonl"
    append(path, *before)
    async with following(path) as stream:
        write_during_next_read(monkeypatch, lambda: append(path, 2, 3))
        assert await numbers_until(stream, 3) == [*before, 2, 3]
        append(path, 4)
        assert await numbers_until(stream, 4) == [4]


@live
async def test_a_file_that_is_overwritten_during_a_read_comes_once(tmp_path, monkeypatch):
    path = tmp_path / "a.jsonl"
    append(path, *range(5000))
    again = range(100_000, 110_000)
    async with following(path) as stream:
        await numbers_until(stream, 4999)
        write_during_next_read(monkeypatch, lambda: (path.write_text(""), append(path, *again)))
        assert await numbers_until(stream, again[-1]) == list(again)


@pytest.mark.parametrize("is_deleted", [False, True])
@live
async def test_a_rotated_file_is_read_to_its_end_before_the_new_one(tmp_path, is_deleted):
    path, old = tmp_path / "a.jsonl", tmp_path / "a.jsonl.1"
    append(path, 0)
    async with following(path) as stream:
        await numbers_until(stream, 0)
        append(path, *range(1, 100_000))
        path.unlink() if is_deleted else path.rename(old)
        append(path, 100_000)
        assert await numbers_until(stream, 100_000) == list(range(1, 100_001))


@pytest.mark.parametrize("is_created", [False, True])
@live
async def test_a_rotated_file_is_followed_until_its_writer_moves_on(tmp_path, is_created):
    path, old = tmp_path / "a.jsonl", tmp_path / "a.jsonl.1"
    append(path, 0)
    async with following(path) as stream:
        await numbers_until(stream, 0)
        path.rename(old)
        if is_created:
            path.touch()
        reading = asyncio.create_task(numbers_until(stream, 2))
        await asyncio.sleep(0.05)
        append(old, 1)
        append(path, 2)
        assert await reading == [1, 2]


@live
async def test_a_longer_copy_that_takes_the_files_place_is_read_on(tmp_path):
    path, copy = tmp_path / "a.jsonl", tmp_path / "copy"
    append(path, 0, 1)
    async with following(path) as stream:
        await numbers_until(stream, 1)
        append(copy, 0, 1, 2)
        copy.replace(path)
        assert await numbers_until(stream, 2) == [2]


@live
async def test_a_file_that_is_deleted_for_good_is_an_error(tmp_path):
    path = tmp_path / "a.jsonl"
    append(path, 0)
    async with following(path) as stream:
        await numbers_until(stream, 0)
        path.unlink()
        with pytest.raises(FileNotFoundError):
            await numbers_until(stream, 1)


@pytest.mark.parametrize("restarts", [False, True])
@live
async def test_no_line_of_a_log_that_rotates_quickly_is_lost(tmp_path, restarts):
    path = tmp_path / "a.jsonl"
    handler = logging.handlers.RotatingFileHandler(path, maxBytes=200, backupCount=100)

    def write(numbers):
        for number in numbers:
            handler.emit(logging.makeLogRecord({"msg": number}))

    write([0])
    async with following(path) as stream:
        (last,), numbers = await stream.read(), [0]
        writing = asyncio.create_task(asyncio.to_thread(write, range(1, 3000)))
        async with asyncio.timeout(60):
            while numbers[-1] < 2999:
                messages = await (read(path, last.position) if restarts else stream.read())
                numbers += [int(message.payload) for message in messages]
                last = messages[-1]
    await writing
    handler.close()
    assert numbers == list(range(3000))


@pytest.mark.parametrize(
    "suffixes", [(".10", ".9", ".1"), ("-20261231", "-20270101", "-20270102"), (".1", ".2", ".3")]
)
@live
async def test_a_restart_goes_on_in_the_file_that_has_its_position(tmp_path, suffixes):
    path = tmp_path / "a.jsonl"
    older, own, later = (tmp_path / f"a.jsonl{suffix}" for suffix in suffixes)
    append(path, 1)
    (first,) = await read(path)
    append(path, 2)
    path.rename(own)
    for file, number in ((older, 0), (later, 3), (path, 4), (tmp_path / "a.jsonl.bak", 5)):
        append(file, number)
    for time, file in enumerate((older, own, later)):
        os.utime(file, (time, time))
    async with following(path, first.position) as stream:
        assert await numbers_until(stream, 4) == [2, 3, 4]


@pytest.mark.parametrize("is_deleted", [False, True])
@live
async def test_lines_that_were_copied_away_are_read_once_from_the_copy(tmp_path, is_deleted):
    path = tmp_path / "a.jsonl"
    append(path, 0)
    async with following(path) as stream:
        await numbers_until(stream, 0)
        append(path, 1)
        shutil.copy(path, tmp_path / "a.jsonl.1")
        if is_deleted:
            path.unlink()
        path.write_text("2\n")
        assert await numbers_until(stream, 2) == [1, 2]


@live
async def test_a_rotated_file_ends_with_its_last_line_and_the_next_may_start_alike(tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_text("0\n1")
    async with following(path) as stream:
        await numbers_until(stream, 0)
        path.rename(tmp_path / "a.jsonl.1")
        append(path, 0, 1, 2)
        assert await numbers_until(stream, 2) == [1, 0, 1, 2]


def write_in_order(folder, numbers):
    """Give each file, by its suffix, a number and a later time than the one before."""
    for time, (suffix, number) in enumerate(numbers.items(), 100):
        append(file := folder / f"a.jsonl{suffix}", number)
        os.utime(file, (time, time))


@pytest.mark.parametrize(
    ("own", "files"),
    [
        (".2", {"-20200101": -1, ".2": 2, ".1": 3, ".12345678": -2, "": 4}),
        (".12-31-2025", {".12-30-2025": -1, ".12-31-2025": 2, ".01-01-2026": 3, "": 4}),
        (".2026-03-04T10:00", {".2026-03-04T10:00": 2, ".2026-03-04T11:00": 3, "": 4}),
        (".2", {"": 4, ".1": 3, ".2": 2, ".3": -1}),  # as in a folder that has been copied
        (".2", {".1": -1, ".2": 2, "": 4, ".3": 3}),  # from a writer that moved on late
    ],
)
@pytest.mark.parametrize("is_linked", [False, True])
@live
async def test_only_the_later_files_of_the_same_series_follow(tmp_path, own, files, is_linked):
    path = tmp_path / "a.jsonl"
    append(path, 1)
    (first,) = await read(path)
    path.rename(tmp_path / f"a.jsonl{own}")
    write_in_order(tmp_path, files)
    if is_linked:
        (path := tmp_path / "link").symlink_to("a.jsonl")
    async with following(path, first.position) as stream:
        assert await numbers_until(stream, 4) == [2, 3, 4]


@pytest.mark.parametrize(("length", "expected"), [(3, [2, 3, 4]), (2, [4])])
@live
async def test_a_position_whose_file_is_gone_goes_on_by_its_time(tmp_path, length, expected):
    """A position of 0.1.0 has only its first two parts."""
    path = tmp_path / "a.jsonl"
    append(path, 1)
    os.utime(path, (100.5, 100.5))
    (first,) = await read(path)
    path.unlink()
    write_in_order(tmp_path, {".4": -1, ".2": 2, ".1": 3, "": 4})
    async with following(path, first.position[:length]) as stream:
        assert await numbers_until(stream, 4) == expected


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("packed", [[".2"], [".1"], [".3", ".2", ".1"]])
@live
async def test_rotated_files_are_read_though_they_have_been_packed(tmp_path, packed, restarts):
    path = tmp_path / "a.jsonl"
    append(path, 1)
    async with following(path) as stream:
        (first,) = await stream.read()
        path.rename(tmp_path / "a.jsonl.2")
        write_in_order(tmp_path, {".3": -1, ".2": 2, ".1": 3, "": 4})
        for file in (tmp_path / f"a.jsonl{suffix}" for suffix in packed):
            (copy := tmp_path / f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes()))
            shutil.copystat(file, copy)
            file.unlink()
        if ".1" not in packed:
            (tmp_path / "a.jsonl.1.gz").write_bytes(b"\x1f\x8b")  # Its packing has just begun.
        async with following(path, first.position) as restarted:
            assert await numbers_until(restarted if restarts else stream, 4) == [2, 3, 4]


@pytest.mark.parametrize(("own", "later"), [(".2", ".1"), (".1", ".2")])
@live
async def test_a_file_that_got_a_new_time_when_it_was_packed_keeps_its_place(tmp_path, own, later):
    path = tmp_path / "a.jsonl"
    append(path, 1)
    (first,) = await read(path)
    path.unlink()
    write_in_order(tmp_path, {later: 3, "": 4})
    (tmp_path / f"a.jsonl{own}.gz").write_bytes(gzip.compress(b"1\n2\n"))
    async with following(path, first.position) as stream:
        assert await numbers_until(stream, 4) == [2, 3, 4]
