"""Tells from a file's first keys or labels how it writes them, since files must agree on that.

A spreadsheet drops leading zeros and rewrites dates, and pandas adds a point to ints with gaps.
"""

import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple

from tflo.files.date_spellings import is_date

SAMPLE = 100
ISO_DATE, _PLAIN, _PADDED = "ISO", "plain", "padded"
_NUMBERS = "whole numbers"


class Spelling(NamedTuple):
    """One `form` of a `kind` of value. Two forms of one kind would not match."""

    kind: str
    form: str
    example: str
    file: str

    def clashes_with(self, other: "Spelling") -> bool:
        """Whether a value in one of the files would be another text in the other."""
        lengths = {each.form: len(each.example) for each in (self, other)}
        if lengths.keys() == {_PLAIN, _PADDED}:  # 94103 and 02134 are written alike.
            return lengths[_PLAIN] < lengths[_PADDED]
        return self.kind == other.kind and self.form != other.form


def spelling_of(values: Iterable[object], file: str) -> Spelling | None:
    """The spelling of the first values, if they are all numbers, all dates or all binary ids."""
    texts = [_text(value) for value in itertools.islice(values, SAMPLE)]

    def are_all(pattern: str) -> bool:
        return all(re.fullmatch(pattern, text) for text in texts)

    if not texts:
        return None
    if are_all(r"-?\d+\.0+"):
        return Spelling(_NUMBERS, "pointed", texts[0], file)
    if are_all(r"0|-?[1-9]\d*"):
        return Spelling(_NUMBERS, _PLAIN, min(texts, key=len), file)
    if are_all(rf"\d{{{len(texts[0])}}}"):
        return Spelling(_NUMBERS, _PADDED, min(texts), file)
    if are_all(r"\d{4}-\d\d-\d\d"):
        return Spelling("dates", ISO_DATE, texts[0], file)
    if all(map(is_date, texts)):
        return Spelling("dates", re.sub(r"\w", "", texts[0]), texts[0], file)
    if are_all(r"b['\"].*"):
        return Spelling("ids", "bytes", texts[0], file)
    return Spelling("ids", "hex", texts[0], file) if are_all(r"([\da-fA-F]{2})+") else None


def _text(value: object) -> str:
    """A value as text. Some writers of Parquet store text as bytes."""
    if isinstance(value, bytes) and (text := value.decode(errors="surrogateescape")).isprintable():
        return text
    return str(value)
