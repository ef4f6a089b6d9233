"""Tells from a file's first keys or labels how it writes them, since files must agree on that.

A spreadsheet drops leading zeros and rewrites dates, and pandas adds a point to ints with gaps.
"""

import itertools
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from tflo.files.date_spellings import is_date, is_whole_date, readings_of

SAMPLE = 100
BINARY, _NUMBERS, _DATES = "ids", "whole numbers", "dates"
_HEX = r"[\da-fA-F-]{6,}"
Traits = dict[tuple[str, str], object]
"""What a sample shows, by the kind of value and an aspect. What it does not show is left out."""


class Spelling(NamedTuple):
    """How one file writes a field."""

    traits: frozenset[tuple[tuple[str, str], object]]
    shortest: int
    """The digits of the shortest whole number above 0, or 0 if there is none."""
    example: str
    file: str

    @property
    def is_iso(self) -> bool:
        """Whether the values are dates, or their ISO text."""
        return ((_DATES, "iso"), True) in self.traits

    @property
    def has_whole_dates(self) -> bool:
        """Whether the values are dates that say their century."""
        return ((_DATES, "century"), True) in self.traits

    def clash(self, other: "Spelling") -> str | None:
        """The kind of value that one of the files would write as another text, if there is one."""
        theirs = dict(other.traits)
        for (kind, aspect), value in sorted(self.traits, key=lambda trait: trait[0], reverse=True):
            if theirs.get((kind, aspect), value) != value:
                padded, plain = (self, other) if value else (other, self)
                # 02134 and 94103 are written alike.
                if (kind, aspect) != (_NUMBERS, "padded") or 0 < plain.shortest < padded.shortest:
                    return kind
        return None


def spelling_of(values: Iterable[object], file: str) -> Spelling:
    """The spelling of the first values. Words among numbers or dates, such as NA, do not count."""
    sample = list(itertools.islice(values, SAMPLE))
    texts = list(map(_text, sample))
    traits = _binary_traits(sample, texts)
    if texts and _are_all("(?i)true|false", texts):
        traits["bools", "case"] = texts[0].islower(), texts[0].isupper()
    numerals = [text for text in texts if re.search(r"\d", text)]
    counts = [text for text in numerals if text.isdecimal() and text != "0"]
    if numerals:
        traits |= _number_traits(numerals, counts) | _date_traits(numerals)
    example = min(counts, key=lambda t: (len(t), t), default=next(iter(numerals or texts), ""))
    return Spelling(frozenset(traits.items()), len(example) if counts else 0, example, file)


def _are_all(pattern: str, texts: list[str]) -> bool:
    return all(map(re.compile(pattern).fullmatch, texts))


def _text(value: object) -> str:
    """A value as text. Some writers of Parquet store text as bytes."""
    if isinstance(value, bytes) and (text := value.decode(errors="surrogateescape")).isprintable():
        return text
    return str(value).lower() if isinstance(value, bool) else str(value)


def _binary_traits(sample: list[Any], texts: list[str]) -> Traits:
    types, is_hex = set(map(type, sample)), _are_all(_HEX, texts)
    if types == {str}:
        return {(BINARY, "text"): True} | ({(BINARY, "hex"): True} if is_hex else {})
    if types == {bytes} and any(text == str(one) for one, text in zip(sample, texts, strict=True)):
        return {(BINARY, "text"): False}
    return {(BINARY, "hex"): False} if types == {bytes} and not is_hex else {}


def _number_traits(texts: list[str], counts: list[str]) -> Traits:
    if _are_all(r"-?\d+\.0+", texts):
        return {(_NUMBERS, "point"): True}
    if not _are_all(r"-?\d+", texts):
        return {}
    widths = {len(text) for text in counts if text.startswith("0")}
    is_regular = not widths or widths == {min(map(len, counts))}
    return {(_NUMBERS, "point"): False} | (
        {(_NUMBERS, "padded"): bool(widths)} if is_regular else {}
    )


def _date_traits(texts: list[str]) -> Traits:
    if not all(map(is_date, texts := list(dict.fromkeys(texts)))):
        return {}
    traits: Traits = {(_DATES, "iso"): _are_all(r"\d{4}-\d\d-\d\d", texts)}
    traits[_DATES, "century"] = all(map(is_whole_date, texts))
    if not _are_all(r"\d+\W\d+\W\d+", texts):
        return traits
    seen: dict[str, set[Any]] = {
        "separators": {re.sub(r"\d", "", text) for text in texts},
        "padded": {len(part) > 1 for text in texts for part in re.findall(r"\b0?\d\b", text)},
        "order": set.intersection(*(set(readings_of(text)) for text in texts)) - {"ymd"},
    }
    return traits | {(_DATES, name): found.pop() for name, found in seen.items() if len(found) == 1}
