"""The `jsonl` stream backend, which follows a file through its rotations."""

import asyncio
import contextlib
import gzip
import hashlib
import io
import json
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tflo.reactor.api import rotation
from tflo.reactor.api.backends import Message
from tflo.reactor.api.rotation import Generation

LONGEST_LINE = 1 << 24
_READ_SIZE = 1 << 18
_HEAD_SIZE = 256
_NO_TIME = 2**63 - 1
_LINE_ENDS = (b"\n", b"\r")


class JsonLines:
    """Follows a file that is appended to. A line counts once it is known to be complete.

    A position is an offset, a hash of the file's start, by which the file is recognised, and the
    file's time, by which the later files are if it is gone. After a rotation, the old file is read
    to its end, and then each later one. It stays open, so it can be read even if it is deleted.
    """

    def __init__(self, topic: str | os.PathLike[str], group: str, interval: float = 0.05) -> None:
        self._path, self._interval = Path(topic), interval
        self._offset, self._head, self._time = 0, b"", _NO_TIME
        self._text: io.TextIOWrapper | None = None
        self._packed: os.stat_result | None = None
        """The gzip file, if the text is a copy of its content."""
        self._reading: asyncio.Future[list[Message]] | None = None

    async def open(self, position: Any) -> None:
        """Start from a position. The file need not exist yet."""
        self._offset, self._head, *times = position or (0, b"")
        self._time = times[0] if times else _NO_TIME  # The positions of 0.1.0 have none.

    async def read(self) -> list[Message]:
        """The lines that have been completed, other than blank ones."""
        while True:
            self._reading = asyncio.get_running_loop().run_in_executor(None, self._read)
            if messages := await asyncio.shield(self._reading):
                return messages
            await asyncio.sleep(self._interval)

    def _read(self) -> list[Message]:
        while text := self._text or self._open_at_position():
            # This is asked before the read, which then has all that the writer left in the file.
            following, is_rotated = self._following(self._stat_of(text))
            text.seek(self._offset)
            lines = list(_complete_lines(text, is_final=is_rotated))
            if (start := self._start_of(text)) is None:  # It was overwritten, perhaps just now.
                self._close_file()
            elif lines:
                self._time = self._stat_of(text).st_mtime_ns
                return self._messages(lines, start)
            elif following is None:
                break
            elif not is_rotated:  # One of the later files may be a copy of it.
                self._close_file()
            elif self._switch_to(following):
                self._offset = 0
        return []

    def _open_at_position(self) -> io.TextIOWrapper | None:
        """Open the file that has the position or, if that is gone, start the one after it."""
        while self._offset and self._text is None:
            files = rotation.generations(self._path)
            alike = [each for each in reversed(rotation.since(-1, files)) if self._is_alike(each)]
            own = [each for each in alike if _bytes_at(each, self._offset - 1, 1)]
            later = rotation.since(self._time, [f for f in files if not (f.suffix and f in alike)])
            if not rotation.are_same(files, rotation.generations(self._path)):
                continue
            if not own and not later:
                raise FileNotFoundError(f"There is no file {self._path}.")
            if self._switch_to((own or later)[0]) and not own:
                self._offset = 0
        if self._text is None:
            with contextlib.suppress(FileNotFoundError):
                self._text = _as_text(self._path)
        return self._text

    def _is_alike(self, file: Generation) -> bool:
        """Whether a file starts like the one that has the position."""
        return _digest(_bytes_at(file, 0, min(self._offset, _HEAD_SIZE))) == self._head

    def _switch_to(self, file: Generation) -> bool:
        """Read from another file, unless it has been moved since it was listed."""
        if text := _opened(file):
            self._close_file()
            self._text, self._packed = text, file.stat if file.is_packed else None
        return text is not None

    def _stat_of(self, text: io.TextIOWrapper) -> os.stat_result:
        return self._packed or os.fstat(text.fileno())

    def _following(self, own: os.stat_result) -> tuple[Generation | None, bool]:
        """The next file that has been written to, and whether the open one is still in the log."""
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(own, self._path.stat()):
                return None, False
        files = rotation.generations(self._path)
        listed = next((each for each in files if os.path.samestat(own, each.stat)), None)
        later = (
            rotation.after(listed, files) if listed else rotation.since(own.st_mtime_ns - 1, files)
        )
        if not later and own.st_nlink == 0 and own.st_size == self._offset:
            raise FileNotFoundError(f"{self._path} has been deleted.")
        following = next((each for each in later if each.stat.st_size), None)
        return following, bool(following and listed)

    def _start_of(self, text: io.TextIOWrapper) -> bytes | None:
        """The bytes that the position's hash covers, or None if it is not this file's position."""
        text.seek(0)
        start = text.read(min(self._offset, _HEAD_SIZE)).encode("latin-1")
        is_shorter = os.fstat(text.fileno()).st_size < self._offset
        return None if self._offset and (is_shorter or _digest(start) != self._head) else start

    def _messages(self, lines: list[tuple[bytes, int]], start: bytes) -> list[Message]:
        """Move the position past some lines. Its hash is of them, since the file may change."""
        messages = []
        for line, size in lines:
            if self._offset < _HEAD_SIZE:
                start += line
                self._head = _digest(start)
            self._offset += size
            if line.strip():
                messages.append(Message(line, (self._offset, self._head, self._time)))
        return messages

    def _close_file(self) -> None:
        if self._text:
            self._text.close()
        self._text = self._packed = None

    async def commit(self, position: Any) -> None:
        """A file keeps no position of its own."""

    async def close(self) -> None:
        """Close the file, once a read that is under way has ended."""
        if self._reading:
            await asyncio.wait([self._reading])
        self._close_file()


def _as_text(file: Path | int) -> io.TextIOWrapper:
    # Latin-1 has a character for each byte, and text knows all three kinds of line end.
    return io.TextIOWrapper(io.FileIO(file), "latin-1", newline="")


def _opened(generation: Generation) -> io.TextIOWrapper | None:
    """A file as text, or None if it has been moved since it was listed."""
    with contextlib.suppress(FileNotFoundError):
        text = _as_text(generation.path)
        if os.path.samestat(generation.stat, os.fstat(text.fileno())):
            return _unpacked(text) if generation.is_packed else text
        text.close()
    return None


def _unpacked(packed: io.TextIOWrapper) -> io.TextIOWrapper:
    """A temporary copy of a gzip file's content, since a gzip file is slow to seek in."""
    with (
        packed,
        gzip.open(io.FileIO(packed.fileno(), closefd=False)) as content,
        tempfile.TemporaryFile() as copy,
    ):
        shutil.copyfileobj(content, copy)
        return _as_text(os.dup(copy.fileno()))


def _bytes_at(file: Generation, offset: int, count: int) -> bytes:
    """Some of a file's content, or none if the file is gone or its packing is damaged."""
    with (
        contextlib.suppress(FileNotFoundError, EOFError, gzip.BadGzipFile, zlib.error),
        gzip.open(file.path) if file.is_packed else file.path.open("rb") as content,
    ):
        content.seek(offset)
        return content.read(count)
    return b""


def _complete_lines(text: io.TextIOWrapper, is_final: bool) -> Iterator[tuple[bytes, int]]:
    """The next batch of lines, with their sizes. Of one that is too long, the start is kept."""
    total = 0
    while total < _READ_SIZE and (line := text.readline(LONGEST_LINE).encode("latin-1")):
        rest, size = line, len(line)
        while len(rest) == LONGEST_LINE and not rest.endswith(_LINE_ENDS):
            rest = text.readline(LONGEST_LINE).encode("latin-1")
            line, size = line[:1000] + b"... (over 16 MiB)", size + len(rest)
        if not (rest.endswith(_LINE_ENDS) or is_final or _is_whole_object(line)):
            return
        total += size
        yield line, size


def _is_whole_object(line: bytes) -> bool:
    """Whether a line with no newline yet is complete anyway, as the last of a saved file may be."""
    try:
        return line.rstrip().endswith(b"}") and isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def _digest(start: bytes) -> bytes:
    return hashlib.sha256(start[:_HEAD_SIZE]).digest()[:8]
