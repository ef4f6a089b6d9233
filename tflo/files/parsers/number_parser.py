"""Parses numbers that have a decimal point or comma, and may have grouped thousands."""

import itertools
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from tflo.files.parsers.cells import Cells, Scan, cast, has, refuse, require, tidied

_SPACE = r"\x{20}\x{a0}\x{202f}\x{2009}'\x{2019}"
_OTHER = {".": ",", ",": "."}
_CURRENCY, _GAP = r"(?:[a-z]{1,2}\$|\p{Sc})", r"[\s\p{Zs}]*"
_AMOUNTS = {
    rf"^([-+(]?){_GAP}{_CURRENCY}{_GAP}|{_GAP}\p{{Sc}}(\)?)$": r"\1\2",
    r"^-$": "0",  # A dash beside a currency sign is an accountant's zero.
    r"^\((.*)\)$|^(.*\d)-$": r"-\1\2",
}


def pattern_of(mark: str) -> str:
    """The regular expression for a tidied number that has the given decimal mark."""
    group = f"[{_OTHER[mark]}{_SPACE}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}})"
    return rf"^[+-]?(({whole}([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?|inf|infinity)$"


def _tidied(cells: Cells) -> Cells:
    """Numbers with no currency sign, and with a minus in front for (3.25) and 3.25-."""
    cells = pc.replace_substring(tidied(cells), "\N{MINUS SIGN}", "-")
    if has(cells, r"\p{Sc}|\(|-$"):
        for pattern, plain in _AMOUNTS.items():
            cells = pc.replace_substring_regex(cells, pattern, plain)
    return cells


class NumberParser:
    """Parses one column of one file. `wary` is for files in which 1.500 may well be 1500.

    `settle_currency` takes a currency's sign, and gives the first that the column had in any file.
    """

    def __init__(
        self, scan: Scan, mark: str | None, wary: bool, settle_currency: Callable[[str], str]
    ) -> None:
        self._scan, self._mark, self._wary = scan, mark, wary
        self._took_points = False
        self._settle_currency = settle_currency

    def __call__(self, cells: Cells, whole: bool = False) -> Cells:
        """Give the cells as floats or, with `whole`, as ints if they all are whole."""
        kinds = [pa.int64()] * whole + [pa.float64()]
        if self._mark == "." or not (self._mark or self._wary):
            for kind in kinds:
                if (plain := cast(cells, kind)) is not None:
                    self._note_points(cells)
                    return plain
        self._check_currency(cells)
        cells = self._plain(_tidied(cells))
        return next(plain for kind in kinds if (plain := cast(cells, kind)) is not None)

    def _check_currency(self, cells: Cells) -> None:
        signs = pc.struct_field(pc.extract_regex(tidied(cells), f"(?P<sign>{_CURRENCY})"), "sign")
        if signs.null_count < len(signs):
            currency = self._settle_currency(signs.drop_null()[0].as_py())
            reason = f"but earlier amounts are in {currency}. Convert all to one currency."
            refuse(pc.not_equal(signs, currency), reason)
            self._wary |= currency not in ("$", "£", "¥", "₹")

    def _note_points(self, cells: Cells) -> None:
        """Once a point has been taken for the decimal mark, no later comma may be."""
        if not self._took_points and (text := cells.buffers()[2]):
            self._took_points = b"." in text.to_pybytes()

    def _plain(self, cells: Cells) -> Cells:
        if not self._mark and has(cells, "[.,]" if self._wary else ","):
            self._mark = self._mark_in(cells)
            if not self._mark:
                reason = "which may have decimals or thousands. Give --decimal . or --decimal ,"
                either = rf"^[+-]?[1-9]\d{{0,2}}[{'.,' if self._wary else ','}]\d{{3}}$"
                refuse(pc.match_substring_regex(cells, either), reason)
        mark = self._mark or "."
        require(cells, f"{pattern_of('.')}|{pattern_of(',')}", "which is not a number.")
        reason = f"but the column's decimal mark is {mark!r}. If not, give --decimal {_OTHER[mark]}"
        require(cells, pattern_of(mark), reason)
        if mark == ".":
            self._note_points(cells)
        digits = pc.replace_substring_regex(cells, rf"^\+|[{_OTHER[mark]}{_SPACE}]", "")
        return pc.replace_substring(digits, ",", ".")

    def _mark_in(self, cells: Cells) -> str | None:
        """The mark of the first number that can have only one, here or anywhere in the file."""
        for some in itertools.chain([cells], map(_tidied, self._scan())):
            point, comma = (pc.match_substring_regex(some, pattern_of(mark)) for mark in ".,")
            if (row := pc.index(pc.xor(point, comma), True).as_py()) >= 0:
                return "." if point[row].as_py() or self._took_points else ","
        return None
