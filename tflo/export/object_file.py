"""Reads LLVM's object file for WebAssembly, and writes it again as a compact module.

The format is that of "WebAssembly Object File Linking", in WebAssembly's tool conventions.
"""

import re
from collections.abc import Iterator

_HEADER_SIZE = 8
_CUSTOM, _IMPORTS, _CODE, _DATA = 0, 2, 10, 11
_PADDED = 5
"""The bytes of a number that a linker could still change."""
_UNSIGNED, _SIGNED = (0, 3, 6, 7, 20), (1, 4)
_WITH_ADDEND = (3, 4, 5)
"""These three list types of relocation."""


def _number(data: bytes, at: int) -> tuple[int, int]:
    """The LEB128 number at a place, and the place after it."""
    end = next(index for index in range(at, len(data)) if data[index] < 0x80) + 1
    return sum((byte & 0x7F) << 7 * n for n, byte in enumerate(data[at:end])), end


def _encoded(number: int, is_signed: bool = False) -> bytes:
    """A number that is not negative, as LEB128."""
    last = max(number.bit_length() + is_signed - 1, 0) // 7
    return bytes(number >> 7 * n & 0x7F | 0x80 * (n < last) for n in range(last + 1))


def _sized(content: bytes) -> bytes:
    return _encoded(len(content)) + content


def _parts(data: bytes, at: int, gap: int = 0) -> Iterator[tuple[int, int]]:
    """The start and end of each of a series of parts, which follow `gap` bytes and their size."""
    while at < len(data):
        size, start = _number(data, at + gap)
        yield start, (at := start + size)


def custom_section(name: str, content: bytes) -> bytes:
    """A section that can be added to the end of a module."""
    return bytes([_CUSTOM]) + _sized(_sized(name.encode()) + content)


class ObjectFile:
    """An object file that needs no linking, since its relocations hold their final values."""

    def __init__(self, data: bytes) -> None:
        self._header, at = data[:_HEADER_SIZE], _HEADER_SIZE
        self._sections: dict[int, bytes] = {}
        self._relocations = b"\0\0"
        for start, end in _parts(data, at, gap=1):
            if data[at] != _CUSTOM:
                self._sections[data[at]] = data[start:end]
            elif data.startswith(name := _sized(b"reloc.CODE"), start):
                self._relocations = data[start + len(name) : end]
            at = end

    def imports(self) -> list[str]:
        """The names of all that the module imports."""
        content = self._sections[_IMPORTS]
        return [
            content[found.end() : found.end() + found[1][0]].decode()
            for found in re.finditer(rb"\x03env(.)", content, re.DOTALL)
        ]

    def segments(self) -> Iterator[tuple[int, int]]:
        """The address and size of each segment of data."""
        content = self._sections[_DATA]
        count, at = _number(content, 0)
        for _ in range(count):
            start, at = _number(content, at + 2)
            size, at = _number(content, at + 1)
            at += size
            yield start, size

    def _padded_numbers(self) -> Iterator[tuple[int, bool]]:
        """The place of each in the code, and whether it is signed."""
        table = self._relocations
        count, at = _number(table, _number(table, 0)[1])
        for _ in range(count):
            kind, (place, at) = table[at], _number(table, at + 1)
            for _ in range(1 + (kind in _WITH_ADDEND)):
                at = _number(table, at)[1]
            if kind in (*_UNSIGNED, *_SIGNED):
                yield place, kind in _SIGNED

    def _compact_code(self) -> bytes:
        code, padded = self._sections[_CODE], sorted(self._padded_numbers(), reverse=True)
        count, first = _number(code, 0)
        functions = [_encoded(count)]
        for start, end in _parts(code, first):
            body, at = b"", start
            while padded and padded[-1][0] < end:
                place, is_signed = padded.pop()
                body += code[at:place] + _encoded(_number(code, place)[0], is_signed)
                at = place + _PADDED
            functions.append(_sized(body + code[at:end]))
        return b"".join(functions)

    def module(self) -> bytes:
        """The module, with no custom section and no padding."""
        sections = self._sections | {_CODE: self._compact_code()}
        return self._header + b"".join(bytes([n]) + _sized(each) for n, each in sections.items())
